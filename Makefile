PYTHON   ?= python3
REGISTRY ?= localhost/nodekeeper
TAG      ?= 0.1.0
BIN      := .venv/bin
SERVICES := taint-preserver ds-taint-manager oos-operator node-refresh myapp-operator
COMPILE  := $(BIN)/uv pip compile --quiet --universal --generate-hashes --no-header --no-annotate \
            --python-version 3.11 pyproject.toml

.PHONY: help setup demo up test check format generate lock

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "  %-9s %s\n", $$1, $$2}'

setup: .venv/ready ## Make .venv, with the commands in .venv/bin

.venv/ready: pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements-dev.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@

demo: setup ## Show all five controllers at work on a real Kubernetes API
	$(BIN)/nodekeeper demo

up: setup ## Run the sandbox with the controllers, for kubectl, until Ctrl-C
	$(BIN)/nodekeeper demo --keep --no-tour

test: setup ## Run the tests
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

check: setup ## Lint, check types and check imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: setup ## Write the chart's schemas and the docs' settings tables
	$(BIN)/python tools/generate.py

lock: ## Write the lock files again from pyproject.toml
	$(COMPILE) --group dev -o requirements-dev.lock
	$(COMPILE) --constraint requirements-dev.lock -o requirements.lock
	$(COMPILE) --constraint requirements-dev.lock --group dev --group bench -o requirements-bench.lock
