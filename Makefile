PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint acceptance benchmarks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/convoy demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	CONVOY_HOME=.mypy_cache/home $(BIN)/mypy
	$(BIN)/lint-imports

acceptance: install
	$(BIN)/pytest -m acceptance --timeout 1800 --capture no

# DATA is a packed set of full-size photographs.
benchmarks: install
	$(BIN)/python -m benchmarks.loader "$(DATA)"
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.scale "$(DATA)"
	$(BIN)/python -m benchmarks.mixing
	$(BIN)/python -m benchmarks.store
	$(BIN)/python -m benchmarks.checkpoint
	$(BIN)/python -m benchmarks.dashboard .venv/dashboard-benchmark
