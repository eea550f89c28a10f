PYTHON ?= python3
SLOW ?= slow
BIN := .venv/bin

.PHONY: install demo test test-slow test-timm test-gpu check-gpu lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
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

# timm needs torchvision, whose wheels do not fit the CPU build of torch in .venv.
.venv/timm/installed: pyproject.toml
	$(PYTHON) -m venv .venv/timm
	.venv/timm/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable '.[dev,pretrained]'
	touch $@

test-timm: .venv/timm/installed
	.venv/timm/bin/pytest -m timm

# These two use that environment as well, since its torch is a CUDA build.
test-gpu: .venv/timm/installed
	.venv/timm/bin/pytest -m gpu tests/gpu

check-gpu: .venv/timm/installed
	.venv/timm/bin/python benchmarks/gpu.py
