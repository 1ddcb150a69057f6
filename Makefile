PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 4 --dist worksteal
# The markers that pyproject.toml keeps out of `make test`.
SECOND_TIER := slow or exhaustive or images or tools or pypi

.PHONY: example test second-tier lint benchmark real-projects real-twins real-torch mirror-model

example: .venv/installed
	$(BIN)/rocmlock lock
	$(BIN)/rocmlock fetch
	$(BIN)/rocmlock run py$$($(BIN)/python -c 'import sys; print("3.%d" % min(sys.version_info[1], 13))') \
	    -- python -c 'from importlib.metadata import version; print("cupy", version("cupy-rocm-7-0"))'

test: .venv/installed
	$(PYTEST) $(ARGS)

second-tier: .venv/installed
	tests/install-tools
	$(PYTEST) -m '($(SECOND_TIER)) and not (long or live)' $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	tests/install-tools
	ROCMLOCK_TESTS_LISTS=$(LISTS) $(BIN)/python -m tests.benchmarks $(ARGS)

real-projects: .venv/installed
	$(BIN)/python -m tests.real_projects $(or $(LISTS),$(error set LISTS to a folder of lists)) $(ARGS)

real-twins: .venv/installed
	$(BIN)/python -m tests.real_twins $(or $(LISTS),$(error set LISTS to a folder of lists)) $(ARGS)

real-torch: .venv/installed
	tests/install-tools
	$(BIN)/python -m tests.real_torch

mirror-model: .venv/installed
	tests/install-tools
	ROCMLOCK_TESTS_STEPS=$(or $(STEPS),10000) $(BIN)/pytest -s -o faulthandler_timeout=0 \
	    -m exhaustive tests/test_mirror_model.py $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
