PYTHON ?= python3
VENV ?= .venv
INSTALL ?= python -m pip install --quiet

# With its default shell, an old make looks for commands on the PATH that it started with.
SHELL := bash
export VIRTUAL_ENV := $(abspath $(VENV))
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)

# Without build isolation it builds in build/, so that later steps compile only what has changed.
INSTALL_EDITABLE = PYTHONWARNINGS="ignore:Editable installation" $(INSTALL) --no-build-isolation --editable
EXTENSIONS = $(subst /,.,$(basename $(shell find geruntime -name "*.pyx")))

.PHONY: build demo lab test lint typecheck pytest bench check-models gpu-check clean
.PHONY: sanitize sanitize-quick check-clang check-neon
.PHONY: sdist wheel check-wheel check-git check-lowest check-newest

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-build-tools: | $(VENV)/bin/python
	$(INSTALL) --upgrade pip build setuptools Cython numpy
	touch $@

$(VENV)/has-geruntime: $(VENV)/has-build-tools pyproject.toml
	$(INSTALL_EDITABLE) .
	touch $@

$(VENV)/has-extra-%: $(VENV)/has-geruntime
	$(INSTALL_EDITABLE) ".[$*]"
	touch $@

build: $(VENV)/has-geruntime
	python setup.py --quiet build_ext --inplace

demo: build
	python examples/transformer_block.py

lab: $(VENV)/has-extra-lab build
	jupyter lab --allow-root --notebook-dir=tutorials tutorials/01_first_graph.ipynb

test: lint pytest typecheck

lint: $(VENV)/has-extra-dev
	ruff check .
	ruff format --check .
	cython-lint $$(find geruntime tests -name '*.pyx' -o -name '*.pxd')

pytest: $(VENV)/has-extra-dev build
	python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder --durations 10 -m "not exhaustive"

typecheck: $(VENV)/has-extra-dev build
	mypy
	python -m mypy.stubtest --mypy-config-file pyproject.toml $(EXTENSIONS)

# What makes a browser, a notebook kernel or the emulated GPU do the work gains nothing from another build.
TESTS ?= --ignore tests/notebook --ignore tests/cuda

sanitize: $(VENV)/has-extra-dev build
	tools/test_other_build.sh sanitize --numprocesses auto --dist loadfile $(TESTS)

sanitize-quick: $(VENV)/has-extra-dev build
	tools/test_other_build.sh sanitize-quick @tests/sanitize_quick.txt

check-clang: $(VENV)/has-extra-dev build
	tools/test_other_build.sh clang --numprocesses auto --dist loadfile $(TESTS)

check-neon: $(VENV)/has-extra-dev build
	CC="aarch64-linux-gnu-gcc -static" EMULATOR=qemu-aarch64 python -m pytest tests/transfer/test_neon_kernels.py tests/math

bench: $(VENV)/has-extra-bench build
	python benchmarks/report.py

MODELS ?= build/models

check-models: $(VENV)/has-extra-bench build
	python benchmarks/check_models.py $(MODELS)

# Runs in the environment of PYTHON, since that is where a PyTorch built for CUDA is. See docs/cuda.md.
gpu-check:
	$(PYTHON) setup.py --quiet build_ext --inplace
	PYTHONPATH=. tools/gpu_check.sh $(PYTHON)

sdist: $(VENV)/has-build-tools
	rm -rf dist
	python -m build --quiet --no-isolation --sdist

# From the sdist, so that a file which that lacks fails here and not for a user.
wheel: sdist
	rm -rf build/sdist
	mkdir -p build/sdist
	tar -xzf dist/*.tar.gz --strip-components 1 -C build/sdist
	python -m build --quiet --no-isolation --wheel --outdir dist build/sdist

check-wheel: $(VENV)/has-extra-dev wheel
	twine check --strict dist/*
	auditwheel show dist/*.whl
	cibuildwheel --platform linux --print-build-identifiers
	python tools/check_package.py wheel

check-git: $(VENV)/has-build-tools
	python tools/check_package.py git

check-lowest check-newest: check-%: sdist
	python tools/check_package.py $* $(if $(WITH),--python $(WITH))

clean:
	rm -rf build dist *.egg-info
	find geruntime -name '*.so' -delete
