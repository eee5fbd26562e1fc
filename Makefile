PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/has-plot
	$(BIN)/gen2emu run warehouse

test: .venv/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadscope

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/docs

bench: .venv/has-test
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
