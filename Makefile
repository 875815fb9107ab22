# Each target sets up what it needs, in a virtual environment of its own for each interpreter.
PYTHON ?= python3
VENV := .venv-$(notdir $(PYTHON))
BENCH_VENV := $(VENV)-bench
ROWS ?= *
TESTS ?= -m 'not exhaustive'

# Where set, these hold OpenBLAS, and so the peers, to old processor features.
FULL_SPEED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo test lint docs bench survey accelerator

demo: $(VENV)/installed
	mkdir -p build
	$(VENV)/bin/python examples/mauna_loa.py build
	$(VENV)/bin/python examples/volcano.py build

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -q -n auto $(TESTS)

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

docs: $(VENV)/installed
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python --editable '.[docs]'
	$(VENV)/bin/mkdocs build --strict

bench: $(BENCH_VENV)/installed
	$(FULL_SPEED) $(BENCH_VENV)/bin/python -m benchmarks '$(ROWS)'

survey: $(BENCH_VENV)/installed
	$(FULL_SPEED) $(BENCH_VENV)/bin/python -m benchmarks.survey '$(ROWS)'

# Installs nothing: it uses the JAX, pytest and peers that $(PYTHON) already has.
accelerator: export XLA_PYTHON_CLIENT_PREALLOCATE = false
accelerator:
	XLA_FLAGS=--xla_gpu_autotune_level=0 $(PYTHON) -m pytest -q -n auto --maxprocesses 16 -m 'not broad and not exhaustive'
	$(FULL_SPEED) $(PYTHON) -m benchmarks '$(ROWS)' --one-process --rounds 3 --seconds 0.02

$(VENV)/installed: REQUIREMENTS = --editable '.[test,lint]'
$(BENCH_VENV)/installed: REQUIREMENTS = --editable . --requirements benchmarks/requirements.txt
$(BENCH_VENV)/installed: benchmarks/requirements.txt
$(VENV)/installed $(BENCH_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python $(REQUIREMENTS)
	touch $@
