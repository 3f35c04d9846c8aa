PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Every key=value on make's command line goes to `pitfalls run`, quoted so that glob(...) survives.
quote = '$(subst ','\'',$(1))'
given = $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
overrides = $(foreach key,$(sort $(filter-out PYTHON VENV,$(given))),$(call quote,$(key)=$(value $(key))))

# The tests start hundreds of interpreters, which must not each compile the sources anew.
PYTEST = env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -q -n 2 --dist worksteal
has_gpu = $(shell $(BIN)/python -c 'import torch; print("yes" * torch.cuda.is_available())')
# On a GPU one at a time, or each would time the other's kernels too.
CUDA_PYTEST = $(if $(has_gpu),$(PYTEST) -n 0,CUDA_EMULATOR_DEVICES=2 tests/cuda_emulator/run $(PYTEST))

.PHONY: help install bench test test-cuda test-all test-frameworks lint calibrate diagnoses reference docs site

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s %s\n", $$1, $$2}' Makefile

install: $(VENV)/.installed ## Set up .venv with the pitfalls command

bench: install ## Run every case, or some: make bench case=item_sync device=cpu,cuda batch_size=64,512
	@$(BIN)/pitfalls run $(overrides)

test: $(VENV)/.installed-dev ## Run the tests that need no CUDA device
	$(PYTEST) -m 'not gpu'

test-cuda: $(VENV)/.installed-dev ## Run the others, on a GPU if there is one and else on the emulator
	$(CUDA_PYTEST) -m gpu

test-all: $(VENV)/.installed-dev ## Run both, with the slow tests and each case's remedies
	$(PYTEST) -m 'not gpu' --thorough
	$(CUDA_PYTEST) -m gpu --thorough

# In an environment of their own, which the other tests must not see. One at a time, as findings go by shares of time.
test-frameworks: $(VENV)/frameworks/.installed ## Run diagnose on real Trainer, Lightning and the like
	env -u PYTHONDONTWRITEBYTECODE $(VENV)/frameworks/bin/pytest -q --frameworks -m frameworks tests/test_frameworks.py

# mypy and import-linter cannot follow the editable install, so they check a tree of links with the installed layout.
lint: $(VENV)/.installed-dev ## Run ruff and strict mypy, and check the layers and that the docs are current
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/typing && mkdir -p build/typing/pitfalls
	@cd build/typing/pitfalls && ln -s ../../../harness/* ../../../cases ../../../conf .
	$(BIN)/mypy -p pitfalls
	cd build/typing && $(abspath $(BIN))/lint-imports --no-cache --no-logo ../../pyproject.toml
	$(BIN)/python -m pitfalls.reference.docs --check

calibrate: $(VENV)/.installed-dev ## Measure the harness itself, or a part: make calibrate only=leaks
	$(BIN)/python -m pitfalls.calibration results/calibration.json $(only)

diagnoses: install ## Run diagnose on every exported case, or some: make diagnoses only=item_sync
	$(BIN)/python -m pitfalls.reference.diagnoses $(only)

reference: install ## Renew what changed in this hardware's reference: make reference device=cuda minutes=8
	@$(BIN)/python -m pitfalls.reference $(overrides)

docs: install ## Write the generated pages from the cases and results/
	$(BIN)/python -m pitfalls.reference.docs

site: $(VENV)/.installed-site ## Build the docs into a static site with search, in build/site
	@rm -rf build/site
	$(BIN)/python -m pitfalls.reference.site build/site
	@echo "Open build/site/index.html"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV). torch is large, so the first time takes a few minutes."
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-site: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[site]'
	@touch $(VENV)/.installed $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,site]'
	@touch $(VENV)/.installed $(VENV)/.installed-site $@

$(VENV)/frameworks/.installed: pyproject.toml tests/scripts/frameworks/requirements.txt
	$(PYTHON) -m venv $(VENV)/frameworks
	$(VENV)/frameworks/bin/pip install --quiet --editable '.[dev]' -r tests/scripts/frameworks/requirements.txt
	@touch $@
