# Every target makes the virtual environment it needs. Pass options on with ARGS="...".
PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
INSTALLED := $(VENV)/.installed

.PHONY: help demo run test test-all lint soak bench

help:
	@echo "make demo      place two orders, approve one and watch the other lapse"
	@echo "make run       keep the example shop up for browsing"
	@echo "make test      the tests that need no server"
	@echo "make test-all  those, then the suite on throwaway servers"
	@echo "make lint      ruff and mypy"
	@echo "make soak      many calls under random faults"
	@echo "make bench     Cadence beside its peers"

$(PY):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $(PY); exit 1; }

$(INSTALLED): pyproject.toml | $(PY)
	$(PY) -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

demo: $(INSTALLED)
	@$(PY) -u -m project.demo

run: $(INSTALLED)
	@$(PY) -u -m project.run

test: $(INSTALLED)
	$(PY) manage.py test $(ARGS)

test-all: test
	$(PY) -m harness.suite

lint: $(INSTALLED)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy

soak: $(INSTALLED)
	$(PY) -m harness.soak $(ARGS)

bench: $(INSTALLED)
	$(PY) -m benchmarks $(ARGS)
