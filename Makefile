PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

PIP = $(VENV)/bin/python -m pip install --quiet
EXTENSIONS = $(subst /,.,$(basename $(shell find geruntime -name "*.pyx")))

.PHONY: build demo lab test lint typecheck bench gpu-check clean

# Without build isolation pip builds in build/, so that later steps compile only what has changed.
$(VENV)/has-geruntime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade pip setuptools Cython numpy
	$(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/has-extra-%: $(VENV)/has-geruntime
	$(PIP) --no-build-isolation --editable ".[$*]"
	touch $@

build: $(VENV)/has-geruntime
	python setup.py --quiet build_ext --inplace

demo: build
	python examples/transformer_block.py

lab: $(VENV)/has-extra-lab build
	jupyter lab --allow-root --notebook-dir=tutorials tutorials/01_first_graph.ipynb

lint: $(VENV)/has-extra-dev
	ruff check .
	ruff format --check .
	cython-lint $$(find geruntime tests -name '*.pyx' -o -name '*.pxd')

typecheck: $(VENV)/has-extra-dev build
	mypy
	python -m mypy.stubtest --mypy-config-file pyproject.toml $(EXTENSIONS)

test: lint typecheck
	python -m pytest --numprocesses auto --dist loadfile

bench: $(VENV)/has-extra-bench build
	python benchmarks/report.py

# Runs in the environment of PYTHON, since that is where a PyTorch built for CUDA is. See docs/cuda.md.
gpu-check:
	$(PYTHON) setup.py --quiet build_ext --inplace
	PYTHONPATH=. tools/gpu_check.sh $(PYTHON)

clean:
	rm -rf build *.egg-info
	find geruntime -name '*.so' -delete
