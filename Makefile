PYTHON ?= python3
EXTRA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRA)

.PHONY: run install test test-slow lint

run: install
	@$(BIN)/vlmserve ocr examples/page.png

install: $(INSTALLED)

# The two builds of vLLM share one package name, so a change of extra starts afresh.
# Compiling now saves each of the many processes from doing so at every start.
$(INSTALLED): pyproject.toml
	test -e $@ || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[$(EXTRA),dev]'
	touch $@

test: install
	$(BIN)/pytest -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
