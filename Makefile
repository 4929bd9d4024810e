PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
# pip leaves an editable install uncompiled, and PYTHONDONTWRITEBYTECODE would keep every start slow.
COMPILE := $(BIN)/python -m compileall -q relay

.PHONY: run install test test-oldest lint bench soak fuzz lock

run: install
	@exec $(BIN)/relay serve $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 $(ARGS)

# The oldest versions that pyproject.toml allows of the libraries whose private parts are used.
OLDEST := apprise==2.4.0 msgspec==0.19.0 nats-py==2.17.0 websockets==17.0
test-oldest: .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/oldest $(OLDEST)
	PYTHONPATH=$(CURDIR)/.venv/oldest $(BIN)/pytest --numprocesses 3 tests/test_library_internals.py tests/dialects \
		tests/server/net/test_framing.py tests/server/api/test_http.py tests/server/api/test_publishing.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m bench.compare $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m bench.soak $(ARGS)

fuzz: .venv/installed-dev
	$(BIN)/pytest --hypothesis-profile long --timeout 0 tests/journal/test_fuzz.py

# Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@$(COMPILE)
	@touch $@ .venv/installed
