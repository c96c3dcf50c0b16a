PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-processors lint benchmark clean

demo: .venv/core
	$(BIN)/bigpca demo

test: .venv/test
	$(BIN)/pytest -n 2 --dist worksteal

test-processors: .venv/test
	$(BIN)/python -m tests.processors -n 2 --dist worksteal

lint: .venv/test .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/test .venv/benchmark
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv build bigpca-demo
