PYTHON ?= python3
ARGS :=
BIN := $(CURDIR)/.venv/bin
FRAMEWORKS := $(CURDIR)/.venv-frameworks/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
SUITE_REQUIREMENTS := $(wildcard testsuites/*/requirements.txt)
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup
WITH_TESTS := PYTHONPATH=tests $(BIN)/python -m
unexport PYTHONDONTWRITEBYTECODE # or each of the tests' runs compiles accelci again
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-all lint docs wheels frameworks plugins soak model bench screenshot

demo: .venv/.product
	$(BIN)/accelci run workflows/demo.yaml

test: .venv/.development
	$(PYTEST) -m '(unit or smoke) and not (slow or engine or samples)' $(ARGS)

# As root, on Debian or Ubuntu. A test that lacks root, an engine or a tool fails where it would skip.
test-all: .venv/.development
	.ci/set-up
	ACCELCI_TEST_STRICT=1 $(PYTEST) $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings

docs: .venv/.development
	$(WITH_TESTS) support.reference
	$(BIN)/mkdocs build --strict

wheels: .venv/.development
	.ci/check-wheels pyproject.toml --extra app --extra kubernetes --constraints constraints.txt

frameworks: .venv/.product .venv-frameworks/.installed
	PATH="$(FRAMEWORKS):$$PATH" $(BIN)/accelci run workflows/frameworks.yaml $(ARGS)

plugins: .venv/.development .venv-plugins/oldest/.installed .venv-plugins/newest/.installed
	ACCELCI_TEST_PLUGINS=$(CURDIR)/.venv-plugins $(PYTEST) tests/integration/plugins/test_differential.py $(ARGS)

soak: .venv/.development
	$(WITH_TESTS) soak $(ARGS)

model: .venv/.development
	$(WITH_TESTS) verdict_model $(ARGS)

bench: .venv/.development
	$(INSTALL) --editable '.[bench]'
	$(WITH_TESTS) benchmarks $(ARGS)

screenshot: .venv/.development
	$(WITH_TESTS) support.showcase docs/images/report.png

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.development: .venv/.product
	$(INSTALL) --editable '.[dev]'
	touch $@

# DeepSpeed's build looks at torch, so torch comes first.
.venv-frameworks/.installed: $(SUITE_REQUIREMENTS)
	$(PYTHON) -m venv .venv-frameworks
	$(FRAMEWORKS)/pip install --quiet torch==2.13.0
	$(FRAMEWORKS)/pip install --quiet $(addprefix --requirement ,$(SUITE_REQUIREMENTS))
	touch $@

.venv-plugins/oldest/.installed: VERSION := 'pytest<8'
.venv-plugins/%/.installed: tests/differential/plugins.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $< $(VERSION)
	touch $@
