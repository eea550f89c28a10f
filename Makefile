PYTHON ?= python$(shell cat .python-version)
SLOW ?= slow
BIN := .venv/bin

.PHONY: install demo test test-slow test-timm test-gpu check-gpu lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	@$(BIN)/ldlage demo

test: install
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m "$(SLOW)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python benchmarks/bench.py

test-timm: install
	$(BIN)/pytest -m timm

test-gpu: install
	$(BIN)/pytest -m gpu tests/gpu

check-gpu: install
	$(BIN)/python benchmarks/gpu.py
