# Each target sets up .venv first, and needs only Python 3.11 or later.
PYTHON ?= python3
EXAMPLE ?= trucking
BIN := .venv/bin

# The tests start hundreds of processes, each of which would compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint chaos bench

demo: .venv/has-all
	@exec $(BIN)/headwater demo $(EXAMPLE)

# Three at once suit two cores, since most of the tests wait for servers.
test: .venv/has-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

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

# The stamp's name holds the extra to install. Of pip's long log, each package shows as a dot.
.venv/has-%: pyproject.toml | $(BIN)/pip
	@rm -f $@ && printf 'Fetching what Headwater[$*] needs into .venv '
	@{ $(BIN)/python -u -m pip install --disable-pip-version-check --editable '.[$*]' 2>&1 \
		&& $(BIN)/python -m compileall -q agents app clients edge feeds models rules && touch $@; } \
		| tee .venv/install.log | while read -r line; do case $$line in \
			Collecting*) printf . ;; \
			"Installing collected"*) printf '\nUnpacking it, which takes about a minute' ;; \
		esac; done; echo
	@test -e $@ || { tail -n 20 .venv/install.log; echo "The whole log is in .venv/install.log."; exit 1; }
