PYTHON ?= python3
# The release the tests run on. docs/install.md says which build a V100 needs.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: run install dev tools test lint bench

run: install
	$(BIN)/fleetmark run $(ARGS)

install: .venv/.installed
dev: .venv/.dev

# Programs for the tests of object storage and of the recipes, which skip without them.
tools: install
	test -x .venv/tools/bin/weed || micromamba create -qy -p $(CURDIR)/.venv/tools -c conda-forge seaweedfs shellcheck

test: dev
	PATH="$$PATH:$(CURDIR)/.venv/tools/bin" $(BIN)/pytest $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: dev .venv/.peers
	$(BIN)/python -m tests.benchmarks $(ARGS)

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
