# Each target makes the virtual environment that it needs.
PYTHON ?= python3
JOBS ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count(), 8))")
BIN := .venv/bin
# The workers fill the cores already, and idle BLAS and OpenMP threads spin.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n $(JOBS) --dist worksteal

FUSED := group_norm instance_norm layer_norm rms_norm softmax adam adamw adam_raw sparse_adam \
	check_finite_and_unscale optimizer.adam
SANITIZERS := memcheck racecheck synccheck
GPU := .venv-gpu
GPU_PARTS := ops-1 ops-2 ops-3 compare behaviours kernels libraries torch bench \
	$(if $(shell command -v compute-sanitizer),$(SANITIZERS))
GPU_RUN := $(GPU)/bin/opproof run -n $(JOBS)
GPU_PYTEST := OMP_NUM_THREADS=1 $(GPU)/bin/python -m pytest -q -rs -n $(JOBS) --dist worksteal

DEEP_PARTS := ops programs places kernels optimizers

EFFORT ?= standard
SEED ?= 0
FRAMEWORKS := torch:cpu torch:cpu:foreach torch:cpu:fused torch:cpu:compile jax:cpu jax:cpu:jit paddle:cpu \
	paddle:cpu:static onnxruntime:cpu mindspore:cpu
# MindSpore needs NumPy 1.26, and JAX needs NumPy 2.
MINDSPORE := .venv-mindspore
TRITON := .venv-triton
SOURCE ?= wheel
FLOORS := .venv-floors

.PHONY: run test test-full lint wheel floors triton deep frameworks bench gpu has-gpu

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

# It takes hours, so each part is a target of its own, and runs even if an earlier one failed.
deep:
	$(MAKE) --keep-going $(DEEP_PARTS:%=deep-%)

deep-ops: .venv/installed
	$(BIN)/opproof run -n $(JOBS) --effort deep

deep-programs: .venv/installed-dev
	$(PYTEST) --opproof-effort deep suites/test_program_properties.py
	$(BIN)/opproof run -n $(JOBS) --place impl:cpu:static --place impl:cpu:decomposed

deep-places: .venv/installed-dev
	$(PYTEST) --deep tests/harness/test_huge.py tests/cuda/test_emulated_place.py

deep-kernels: .venv/installed-dev
	$(PYTEST) --deep tests/test_verdicts.py tests/test_fused.py tests/test_accelerators.py tests/test_depth.py

deep-optimizers: .venv/installed-dev
	$(PYTEST) --deep tests/test_optimizer_verdicts.py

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
	$(BIN)/python benchmarks/waiting.py
	$(BIN)/python benchmarks/fused.py

# It needs no network: PYTHON has CuPy and PyTorch, and WHEELS has whatever else that lacks.
gpu: $(GPU_PARTS:%=gpu-%)

gpu-ops-%: has-gpu
	$(GPU_RUN) --place impl:cuda --shard $*/3

gpu-compare: has-gpu
	$(GPU)/bin/opproof compare -n $(JOBS) --effort quick impl:cpu impl:cuda

gpu-behaviours: has-gpu
	$(GPU_PYTEST) -m behaviour suites

gpu-kernels: has-gpu
	$(GPU_PYTEST) tests/cuda/test_runtime.py tests/cuda/test_norm_and_softmax_launches.py \
		tests/cuda/test_optimizer_kernels.py tests/impl/test_device*.py tests/harness/test_cuda_places.py

gpu-libraries: has-gpu
	$(GPU_PYTEST) tests/cuda/test_libraries.py examples/triton_*.py

$(SANITIZERS:%=gpu-%): gpu-%: has-gpu
	OPPROOF_NO_MEMORY_POOL=1 compute-sanitizer --tool $* --target-processes all --error-exitcode 1 \
		$(GPU_RUN) --place impl:cuda --effort quick --dtype float32 --dtype bfloat16 $(FUSED:%=--op %)

# Status 1 and 3 are PyTorch's own deviations, which are reported and stop nothing.
gpu-torch: has-gpu
	$(GPU_RUN) --effort quick --place torch:cuda --place torch:cuda:tf32 || [ $$(($$? | 2)) = 3 ]

gpu-bench: has-gpu
	$(GPU)/bin/python benchmarks/cuda_kernels.py

# It sees the packages of PYTHON, which may itself be a virtual environment, and read-only.
$(GPU)/environment: pyproject.toml
	$(PYTHON) -m venv --without-pip $(GPU)
	$(PYTHON) -c "import site; print(*(f'import site; site.addsitedir({x!r})' for x in site.getsitepackages()), sep='\n')" \
		> "$$($(GPU)/bin/python -c "import site; print(site.getsitepackages()[0])")/outer.pth"
	$(GPU)/bin/python -m pip install -q --no-index --no-build-isolation $(WHEELS:%=--find-links %) -e .
	touch $@

# Without a GPU this stops with the reason, so that no part passes by skipping.
has-gpu: $(GPU)/environment
	$(GPU)/bin/opproof run --place impl:cuda --op relu --dtype float32 --effort quick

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
