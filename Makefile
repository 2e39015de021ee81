# Each target sets up .venv first, and needs only Python 3.11 or later.
PYTHON ?= python3
EXAMPLE ?= trucking
BIN := .venv/bin

# The tests start hundreds of processes, each of which would compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint chaos bench

demo: .venv/has-all
	@exec $(BIN)/headwater demo $(EXAMPLE)

test: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/has-dev
	$(BIN)/pytest -m chaos $(ARGS)

bench: .venv/has-dev
	$(BIN)/python -m bench $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Headwater needs Python 3.11 or later; name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv || { echo "On Debian and Ubuntu, install python3-venv first."; exit 1; }

# The stamp's name holds the extra to install.
.venv/has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing Headwater[$*] into .venv"
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[$*]'
	@$(BIN)/python -m compileall -q agents app clients edge feeds models rules
	@touch $@
