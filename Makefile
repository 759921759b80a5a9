PYTHON   ?= python3
REGISTRY ?= localhost/nodekeeper
TAG      ?= $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' libs/common/nodekeeper_common/__init__.py)
NAMESPACE ?= nodekeeper
HELM     ?= helm
# With PLATFORMS=linux/amd64,linux/arm64, buildx builds each image for all of them and pushes it.
BUILD    ?= $(if $(PLATFORMS),docker buildx build --push --platform $(PLATFORMS),docker build)
BIN      := .venv/bin
SERVICES := taint-preserver ds-taint-manager oos-operator node-refresh myapp-operator
COMPILE  := $(BIN)/uv pip compile --quiet --universal --generate-hashes --no-header --no-annotate \
            --python-version 3.11 pyproject.toml

.PHONY: help setup demo up test test-slow test-alerts test-lowest check format generate lock bench chaos soak images push release deploy destroy e2e

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "  %-12s %s\n", $$1, $$2}'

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
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m "not slow" $(ARGS)

test-slow: setup ## Run the tests that need real time: the demo, chaos and the like
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow $(ARGS)

test-alerts: setup ## Test against Prometheus, promtool and Alertmanager, which .ci/run unpacks
	$(BIN)/pytest tests/promtool

test-lowest: setup ## Run each service and the command on the oldest dependencies that are allowed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable .
	grep -oE '^(hypothesis|jsonpatch|looptime|pytest[a-z-]*)==[^ ]+' requirements-dev.lock \
	  | $(BIN)/uv pip install --quiet --python build/lowest --requirement -
	build/lowest/bin/pytest --numprocesses 3 $(or $(ARGS),tests/test_every_service.py cli/tests/test_demo.py)

check: setup ## Lint, check types and check imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases benchmarks tools examples
	$(BIN)/lint-imports

format: setup ## Format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: setup ## Write the chart's schemas and the tables of docs/reference
	$(BIN)/python -m tools.generate

bench: setup ## Measure speed and size beside the baselines (ARGS=--help)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: setup ## Run all five under seeded faults, and check that nothing is lost (ARGS=--help)
	$(BIN)/python -m tests.chaos $(ARGS)

soak: setup ## Check that memory and metric series stay flat under 20 minutes of churn
	$(BIN)/python -m tests.chaos.soak $(ARGS)

images: ## Build the five images as REGISTRY/<service>:TAG
	@set -e; for service in $(SERVICES); do \
	  $(BUILD) --quiet --target service --tag $(REGISTRY)/$$service:$(TAG) --build-arg SERVICE=$$service \
	    --build-arg GIT_COMMIT=$$(git rev-parse --short HEAD 2>/dev/null || echo unknown) \
	    --build-arg BUILD_DATE=$$(date -u +%F) . >/dev/null; \
	  echo "built $(REGISTRY)/$$service:$(TAG)"; \
	done

push: images ## Build and publish them
	@set -e; for service in $(if $(PLATFORMS),,$(SERVICES)); do docker push --quiet $(REGISTRY)/$$service:$(TAG); done

RELEASE = $(BIN)/python tools/release.py '$(REGISTRY)' '$(TAG)' --key '$(SIGNING_KEY)'

release: setup ## Publish the images and the chart with SBOMs, signed if SIGNING_KEY is given
	@$(RELEASE) --check
	@$(MAKE) --no-print-directory push
	@$(RELEASE)

# Each image is named by its digest, so that a rebuild under the same tag rolls out.
deploy: push ## Build, push and install on the cluster in KUBECONFIG (ARGS go to Helm)
	$(HELM) upgrade --install nodekeeper helm/nodekeeper --namespace $(NAMESPACE) --create-namespace --wait \
	  --reset-then-reuse-values \
	  --set global.imageRegistry=$(REGISTRY) $(foreach service,$(SERVICES),--set-string $(service).image.tag=$(TAG)@$(call digest,$(service))) $(ARGS)

digest = $(lastword $(subst @, ,$(filter $(REGISTRY)/%,$(shell docker inspect --format '{{join .RepoDigests " "}}' $(REGISTRY)/$(1):$(TAG)))))

destroy: ## Uninstall. Records and CRDs stay
	$(HELM) uninstall nodekeeper --namespace $(NAMESPACE) --wait

e2e: setup push ## Test the images under compose, then the chart on the local cluster in KUBECONFIG
	REGISTRY=$(REGISTRY) TAG=$(TAG) $(BIN)/pytest tests/e2e --timeout 1200 --verbose --capture=no $(ARGS)

lock: ## Write the lock files again from pyproject.toml
	$(COMPILE) --group dev -o requirements-dev.lock
	$(COMPILE) --constraint requirements-dev.lock -o requirements.lock
