PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: build demo lab test lint typecheck clean

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@

build: $(VENV)/installed
	python setup.py --quiet build_ext --inplace

demo: build
	python examples/transformer_block.py

lab: build
	jupyter lab --notebook-dir=tutorials tutorials/01_first_graph.ipynb

lint: $(VENV)/installed
	ruff check .
	ruff format --check .
	cython-lint $$(find geruntime tests -name '*.pyx' -o -name '*.pxd')

typecheck: build
	mypy
	python -m mypy.stubtest --mypy-config-file pyproject.toml geruntime

test: lint typecheck
	python -m pytest --numprocesses auto

clean:
	rm -rf build *.egg-info
	find geruntime -name '*.so' -delete
