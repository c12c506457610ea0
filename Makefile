PYTHON ?= python3
NEWER_PYTHON ?= python3.13
BIN := .venv/bin
NOTEBOOKS := $(patsubst %.py,build/%.ipynb,$(wildcard tutorials/[0-9][0-9]_*.py))

.PHONY: demo test lint tutorials site docs wheel-test arviz-test

demo: .venv/installed
	$(BIN)/pyroav demo --overwrite

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m 'not manual'

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

tutorials: .venv/installed
	$(MAKE) --jobs 2 --no-print-directory --silent $(NOTEBOOKS)

build/tutorials/%.ipynb: tutorials/%.py tutorials/run.py $(shell find pyroav -name '*.py') .venv/installed
	$(BIN)/python tutorials/run.py $< --out $(@D)

site: tutorials
	rm -rf build/sources build/site
	$(BIN)/python docs/site/assemble.py build/tutorials build/sources
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site --doctree-dir build/doctrees build/sources build/site
	@echo "The manual is at build/site/index.html"

docs: site
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m manual tests/docs

# Runs the demo from a wheel, away from the checkout.
wheel-test: .venv/installed
	set -e; here=$$PWD; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip install --quiet --no-deps --target "$$away/site" .; \
	cd "$$away"; PYTHONPATH=site "$$here/$(BIN)/python" site/bin/pyroav demo

# ArviZ 1 needs Python 3.12 or later. The code that differs by version needs no torch, and files carry real exports to it.
arviz-test: .venv/installed
	$(NEWER_PYTHON) -m venv .venv/arviz
	.venv/arviz/bin/pip install --quiet 'arviz>=1,<2' 'h5netcdf[h5py]' matplotlib pytest
	$(BIN)/python tests/inference/exports.py build/exports
	PYROAV_EXPORTS=build/exports .venv/arviz/bin/pytest --noconftest tests/inference/test_arviz_data.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,docs]'
	touch $@
