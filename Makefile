# Every target makes the virtual environment it needs. Pass options on with ARGS="...".
PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
PIP := -m pip install --quiet --disable-pip-version-check

# django-celery-beat holds Django at 6.0, so test-all has a second environment for it.
BEAT_VENV ?= .venv-beat
BEAT_PY := $(BEAT_VENV)/bin/python

DEV := $(VENV)/.installed-dev
SERVERS := $(VENV)/.installed-servers
BEAT := $(BEAT_VENV)/.installed
URLS := $(value DATABASE_URL) $(value CALLS_DATABASE_URL) $(value BROKER_URL)
DRIVERS := $(foreach extra,mongodb mysql sqs,$(if $(filter $(extra)%,$(URLS)),$(VENV)/.installed-$(extra)))

.PHONY: help demo run test test-all lint soak bench

help:
	@echo "make demo      place two orders, approve one and watch the other lapse"
	@echo "make run       keep the example shop up for browsing"
	@echo "make test      the tests that need no server"
	@echo "make test-all  every test, on throwaway databases and brokers"
	@echo "make lint      ruff, mypy and import-linter"
	@echo "make soak      many calls under random faults"
	@echo "make bench     Cadence beside its peers"

$(PY) $(BEAT_PY):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(@:/bin/python=) || { rm -f $@; exit 1; }

$(VENV)/.installed-%: pyproject.toml | $(PY)
	$(PY) $(PIP) --editable '.[$*]'
	@touch $@

$(BEAT): pyproject.toml | $(BEAT_PY)
	$(BEAT_PY) $(PIP) --editable '.[beat,servers]'
	@touch $@

demo: $(DEV) $(DRIVERS)
	@$(PY) -u -m project.demo

run: $(DEV) $(DRIVERS)
	@$(PY) -u -m project.run

test: $(DEV)
	$(PY) manage.py test $(ARGS)

test-all: $(SERVERS) $(BEAT)
	$(PY) -m harness.suite --beat-python=$(BEAT_PY) $(ARGS)

lint: $(SERVERS)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy
	$(VENV)/bin/lint-imports

soak: $(SERVERS)
	$(PY) -m harness.soak $(ARGS)

bench: $(SERVERS)
	$(PY) -m benchmarks $(ARGS)
