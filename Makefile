PYTHON ?= python3
# The release the tests run on. docs/install.md says which build a V100 needs.
TORCH ?= torch==2.13.0
BIN := .venv/bin
# Tests start hundreds of Pythons, and without bytecode each would compile Fleetmark anew.
PYTEST := env -u PYTHONDONTWRITEBYTECODE PATH="$$PATH:$(CURDIR)/.venv/tools/bin" $(BIN)/pytest
# More workers than cores, since many tests mostly wait. The slow tests get fewer, as each starts many processes.
PARALLEL := --dist loadgroup --no-loadscope-reorder

.PHONY: run example-runs install dev tools test test-slow gpu-coverage lint bench

run: install
	$(BIN)/fleetmark run $(ARGS)

# Made-up runs for the guides, for a reader with no GPUs at hand.
example-runs: install
	@$(BIN)/python -m tests.support.showcase runs/example

install: .venv/.installed
dev: .venv/.dev

# Programs for the tests of object storage and of the recipes, which skip without them.
tools: install
	test -x .venv/tools/bin/weed || micromamba create -qy -p $(CURDIR)/.venv/tools -c conda-forge seaweedfs shellcheck

test: dev
ifdef ARGS
	$(PYTEST) $(ARGS)
else
	$(PYTEST) $(PARALLEL) -n 4 -m "not slow and not gpu"
	$(PYTEST) tests/gpu -m "not slow"
endif

test-slow: dev
	$(PYTEST) $(PARALLEL) -n 3 -m "slow and not alone"
	$(PYTEST) -m alone

gpu-coverage: dev
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m tests.benchmarks.bench_gpu_coverage

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev .venv/.peers
	$(BIN)/python -m tests.benchmarks $(ARGS)

include gpu-proof.mk

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip show -q torch 2>/dev/null || $(BIN)/pip install -q $(TORCH)
	$(BIN)/pip install -q -e '.[spconv]'
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv/.peers: .venv/.installed
	$(BIN)/pip install -q -e '.[peers]'
	touch $@
