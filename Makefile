PYTHON ?= python3
EXTRA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRA)

# vLLM's GPU build, with a mocked card. It has an environment of its own on every machine.
CARDS := .venv-cards
# Each runs alone, in under ten minutes: make test-gpu PARTS=tokens
PARTS ?= tokens config families page florence_speed docling_speed

.PHONY: run install test test-slow test-cards test-gpu lint

run: install
	@$(BIN)/vlmserve ocr examples/page.png

install: $(INSTALLED)

# The two builds of vLLM share one package name, so a change of extra starts afresh.
# Compiling now saves each of the many processes from doing so at every start.
$(INSTALLED) $(CARDS)/installed-gpu: pyproject.toml
	test -e $@ || $(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet $(if $(filter $(INSTALLED),$@),--compile-bytecode) \
	  --python $(@D)/bin/python --editable '.[$(@F:installed-%=%),dev]'
	touch $@

test: install
	$(BIN)/pytest -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow

test-cards: $(CARDS)/installed-gpu
	$(CARDS)/bin/pytest tests/cards --numprocesses 2 --dist worksteal

test-gpu: install
	@failed=; for part in $(PARTS); do \
	  timeout --foreground --signal INT 580 $(BIN)/python -m pytest tests/gpu/test_$$part.py || failed="$$failed $$part"; \
	done; test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
