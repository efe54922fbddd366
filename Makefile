PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo quick test lint bench chaos

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing clickstream into .venv (about a minute, once)"
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

demo: install
	@$(BIN)/clickstream up --demo

quick: install
	$(PYTEST) --numprocesses 3 -m 'not slow'

test: install
	$(PYTEST) --numprocesses 4 --durations 25

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

bench: install
	$(BIN)/python benchmarks/drain.py
	$(BIN)/python benchmarks/hard_cases.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/pipeline.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/imports.py
	$(BIN)/python benchmarks/apps.py
	$(BIN)/python benchmarks/send.py
	$(BIN)/python benchmarks/bridge.py
	$(BIN)/python benchmarks/collect.py
	$(BIN)/python benchmarks/spool.py
	$(BIN)/python benchmarks/archive.py
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/queries.py
	$(BIN)/python benchmarks/large_events.py
	$(BIN)/python benchmarks/durability.py
	$(BIN)/python benchmarks/tracking_plan.py
	$(BIN)/python benchmarks/recount.py

chaos: install
	@PYTHONPATH="$(CURDIR)/tests" exec $(BIN)/python -m chaos $(if $(SEED),--seed=$(SEED)) $(if $(SECONDS),--seconds=$(SECONDS)) \
		$(if $(RUNS),--runs=$(RUNS)) $(if $(STORE),--store=$(STORE)) \
		$(if $(FAULTS),--faults=$(FAULTS)) $(if $(SABOTAGE),--sabotage=$(SABOTAGE))
