PYTHON ?= python3
NEWER_PYTHON ?= python3.13
BIN := .venv/bin

.PHONY: demo test lint wheel-test arviz-test

demo: .venv/installed
	$(BIN)/pyroav demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the demo from a wheel, away from the checkout.
wheel-test: .venv/installed
	set -e; here=$$PWD; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip install --quiet --no-deps --target "$$away/site" .; \
	cd "$$away"; PYTHONPATH=site "$$here/$(BIN)/python" site/bin/pyroav demo

# ArviZ 1 needs Python 3.12 or later. The code that differs by version needs no torch.
arviz-test: .venv/installed
	$(NEWER_PYTHON) -m venv .venv/arviz
	.venv/arviz/bin/pip install --quiet 'arviz>=1,<2' 'h5netcdf[h5py]' pytest
	.venv/arviz/bin/pytest --noconftest tests/inference/test_arviz_data.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,docs]'
	touch $@
