# Each target makes the virtual environment that it needs.
PYTHON ?= python3
JOBS ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count(), 8))")
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n $(JOBS) --dist worksteal

.PHONY: run test lint deep bench

run: .venv/installed
	$(BIN)/opproof run -n $(JOBS)

test: .venv/installed-dev
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

deep: .venv/installed-dev
	$(PYTEST) --deep tests/test_verdicts.py tests/test_optimizer_verdicts.py tests/harness/test_huge.py
	$(BIN)/opproof run -n $(JOBS) --effort deep

bench: .venv/installed-dev
	$(BIN)/python benchmarks/gradient_check.py
	$(BIN)/python benchmarks/kernels.py
	$(BIN)/python benchmarks/verdicts.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
