# Each target makes the virtual environment that it needs.
PYTHON ?= python3
JOBS ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count(), 8))")
BIN := .venv/bin
# The workers fill the cores already, and idle BLAS and OpenMP threads spin.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n $(JOBS) --dist worksteal

FUSED := group_norm instance_norm layer_norm rms_norm softmax adam adamw adam_raw sparse_adam \
	check_finite_and_unscale optimizer.adam
SANITIZERS := memcheck racecheck synccheck

EFFORT ?= standard
SEED ?= 0
FRAMEWORKS := torch:cpu torch:cpu:foreach torch:cpu:fused torch:cpu:compile jax:cpu jax:cpu:jit paddle:cpu \
	paddle:cpu:static onnxruntime:cpu mindspore:cpu
# MindSpore needs NumPy 1.26, and JAX needs NumPy 2.
MINDSPORE := .venv-mindspore
TRITON := .venv-triton
SOURCE ?= wheel
FLOORS := .venv-floors

.PHONY: run test test-full lint wheel floors triton deep frameworks bench gpu

run: .venv/installed
	$(BIN)/opproof run -n $(JOBS)

test: .venv/installed-torch
	$(PYTEST) -m "not full"

# The whole conformance suite is `make run`. tests/test_impl_conforms.py takes a part of it.
test-full: test .venv/installed-dev
	$(PYTEST) -m full --ignore suites/test_conformance.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# It installs the last commit. SOURCE=git does so from a git URL, and WHOLE=1 runs every op and suite at EFFORT.
wheel: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python .ci/check_install.py --source $(SOURCE) $(if $(WHOLE),--whole $(EFFORT) -n $(JOBS))

# PyPI's PyTorch is a CUDA build of several GB. TORCH_FROM names a Python that has the oldest version already.
floors:
	$(PYTHON) .ci/check_floors.py $(FLOORS) $(if $(TORCH_FROM),--torch-from $(TORCH_FROM))

triton: .venv/installed-dev $(TRITON)/installed
	TRITON_INTERPRET=1 PYTHONPATH=$(TRITON) $(BIN)/pytest -q examples/triton_softmax.py examples/triton_add_rms_norm.py

deep: .venv/installed-dev
	$(PYTEST) --deep tests/test_verdicts.py tests/test_optimizer_verdicts.py tests/test_fused.py tests/harness/test_huge.py \
		tests/cuda/test_emulated_place.py
	$(PYTEST) --opproof-effort deep suites/test_program_properties.py
	$(BIN)/opproof run -n $(JOBS) --effort deep
	$(BIN)/opproof run -n $(JOBS) --place impl:cpu:static --place impl:cpu:decomposed

frameworks: export OPPROOF_PYTHON_MINDSPORE = $(CURDIR)/$(MINDSPORE)/bin/python
frameworks: .venv/installed-dev $(MINDSPORE)/installed
	$(PYTEST) --deep tests/harness/test_mindspore_place.py tests/harness/test_torch_place.py \
		tests/harness/test_scripts.py tests/test_framework_pages.py
	$(BIN)/opproof run -n $(JOBS) --effort $(EFFORT) --seed $(SEED) $(FRAMEWORKS:%=--place %)

bench: .venv/installed-dev
	$(BIN)/python benchmarks/oracle.py
	$(BIN)/python benchmarks/gradient_check.py
	for threads in 1 2; do for part in kernels optimizers resnet; do \
		$(BIN)/python benchmarks/$$part.py $$threads || exit 1; done; done
	$(BIN)/python benchmarks/waiting.py standard
	$(BIN)/python benchmarks/fused.py

gpu: .venv/installed-cuda
	$(BIN)/opproof run -n $(JOBS) --place impl:cuda
	$(BIN)/opproof compare -n $(JOBS) --effort quick impl:cpu impl:cuda
	$(PYTEST) -rs -m behaviour suites
	$(PYTEST) -rs --ignore tests/cuda/test_emulated_place.py tests/cuda tests/impl/test_device*.py tests/harness/test_cuda_places.py
ifeq ($(shell command -v compute-sanitizer),)
	@echo "compute-sanitizer is not installed, so it has not run"
else
	for tool in $(SANITIZERS); do OPPROOF_NO_MEMORY_POOL=1 \
		compute-sanitizer --tool $$tool --target-processes all --error-exitcode 1 \
		$(BIN)/opproof run --place impl:cuda --effort quick $(FUSED:%=--op %) || exit 1; done
endif
	@echo "PyTorch's own faults are reported next, and do not stop the run"
	-$(BIN)/opproof run -n $(JOBS) --effort quick --place torch:cuda --place torch:cuda:tf32
	$(BIN)/python benchmarks/cuda_kernels.py

# CUDA's libraries are large, so the lack of a GPU is reported before they are fetched.
.venv/installed-cuda: .venv/installed-dev
	$(BIN)/opproof run --place impl:cuda --op softmax --dtype float32 --effort quick
	$(BIN)/pip install -q -e ".[cuda]"
	touch $@

$(MINDSPORE)/installed:
	$(PYTHON) -m venv $(MINDSPORE)
	$(MINDSPORE)/bin/pip install -q mindspore==2.10.0 "numpy==1.26.*" ml_dtypes
	touch $@

# A folder of its own, since PyTorch changes its ways when it finds Triton.
$(TRITON)/installed: | .venv/installed
	$(BIN)/pip install -q --no-deps --upgrade --target $(TRITON) triton==3.9.0
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-torch: .venv/installed
	$(BIN)/pip install -q torch==2.13.0 mpmath
	touch $@

.venv/installed-dev: .venv/installed-torch
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
