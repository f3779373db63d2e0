PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test slow rehearsal lint

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/mgscale demo

test: install
	$(BIN)/pytest

slow: install
	$(BIN)/pytest -m slow

rehearsal: install
	PATH="$(abspath $(BIN)):$$PATH:/usr/sbin" deploy/rehearsal/run.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
