PYTHON ?= python3
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start many processes, which then share the bytecode of just the modules that they import.
unexport PYTHONDONTWRITEBYTECODE
# Each worker has one core, on which further BLAS threads would only spin. It starts with adjacent tests, which share
# their compiled kernels.
PYTEST_OPTIONS := -q -n 2 --dist worksteal
test pytest test-oldest test-newest: export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test lint pytest test-oldest test-newest bench coverage docs

demo: $(VENV)/.has-wilks
	$(BIN)/wilks fit examples/bearings.csv life --family weibull --target "quantile(0.1)"

# The static checks use one core, so they run beside the tests.
test: $(VENV)/.has-dev
	$(MAKE) --jobs=2 lint pytest

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/mkdocs build --strict --quiet

pytest: $(VENV)/.has-dev
	$(BIN)/pytest $(PYTEST_OPTIONS)

# The lowest versions that pyproject.toml allows, on the oldest supported Python.
test-oldest: $(VENV)/.has-dev
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable ".[dask]"
	$(BIN)/uv pip install --quiet --python .venv-oldest --editable ".[test]"
	.venv-oldest/bin/pytest $(PYTEST_OPTIONS)

test-newest: $(VENV)/.has-dev
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --upgrade --editable ".[test]"
	.venv-newest/bin/pytest $(PYTEST_OPTIONS)

# Start-up is timed too, so the bytecode is written first.
bench: $(VENV)/.has-bench
	$(BIN)/python -m compileall -q src
	set -e; for script in benchmarks/speed_*.py; do echo; echo "$$script"; $(BIN)/python $$script; done

coverage: $(VENV)/.has-wilks
	set -e; for script in benchmarks/coverage*.py benchmarks/calibration.py; do echo; echo "$$script"; $(BIN)/python $$script; done

docs: $(VENV)/.has-dev
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-wilks: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	touch $@
