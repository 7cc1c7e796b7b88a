PYTHON ?= python3
CONDA ?= $(notdir $(shell command -v micromamba || command -v mamba || echo conda))
LOWEST := .toolchains/lowest
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test quick lint lowest bench setup bytecode

demo: .venv/installed
	$(BIN)/batchjit build configs/demo
	$(BIN)/batchjit inspect configs/demo/build/kernels

test: setup bytecode
	$(BIN)/pytest -n 2 --dist worksteal

quick: setup bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# conda-forge's oldest Python that we support, with the oldest release of each dependency.
lowest: $(LOWEST)/bin/uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --upgrade \
		--resolution lowest-direct --reinstall-package batchjit '.[remote]'
	$(LOWEST)/bin/python -P tests/lowest.py

$(LOWEST)/bin/uv:
	$(CONDA) create --quiet --yes --prefix '$(abspath $(LOWEST))' --override-channels --channel conda-forge python=3.11 uv

bench: setup bytecode
	$(BIN)/python benchmarks/run.py $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, each of a thousand processes would compile the source again.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q batchjit workers

setup: .venv/dev $(addprefix .toolchains/,12.6 12.9 13.0 cutlass)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/installed
	$(INSTALL) --editable '.[nvcc,remote,dask]' --group dev
	touch $@

# The older compilers that the tests also build with, each from its wheels.
wheels-12 = $(foreach part,cuda-nvrtc nvjitlink nvfatbin cuda-runtime cuda-cccl cuda-nvcc,'nvidia-$(part)-cu12==$(1).*')
wheels-13 = $(foreach part,cuda-nvrtc nvjitlink nvfatbin cuda-runtime cuda-cccl cuda-crt,'nvidia-$(part)==$(1).*')
wheels-cutlass = nvidia-cutlass==4.2.0.0

.toolchains/%: | .venv/installed
	rm -rf $@.part
	$(INSTALL) --no-deps --no-compile --target $@.part $(call wheels-$(basename $*),$*)
	mv $@.part $@
