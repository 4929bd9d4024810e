PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable
# pip leaves an editable install uncompiled, and PYTHONDONTWRITEBYTECODE would keep every start slow.
COMPILE := $(BIN)/python -m compileall -q relay

.PHONY: run install install-agents test test-slow test-agents test-oldest lint bench soak fuzz lock

run: install
	@exec $(BIN)/relay serve $(ARGS)

install: $(VENV)/installed

# Each of these tests starts a browser, a cluster or a benchmark.
SLOW := tests/server/dashboard tests/server/cluster tests/bench
test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 3 $(addprefix --ignore ,$(SLOW)) $(ARGS)

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 3 $(or $(ARGS),$(SLOW))

# Real agents take 2 GB, so every clone with the same lock file shares one installation. They need Node 24 or later.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/relay-ci
AGENTS := $(CACHE)/agents-$(firstword $(shell cksum tests/agents/package-lock.json))
test-agents: install-agents $(VENV)/installed-frameworks
	$(BIN)/pytest --numprocesses 3 $(or $(ARGS),tests/agents)

install-agents: $(AGENTS)/installed
	@ln -sfn $(AGENTS)/node_modules tests/agents/node_modules

# `npm ci` would refuse the lock file, which lacks OpenCode's builds for some other systems.
$(AGENTS)/installed:
	mkdir -p $(@D)
	cp tests/agents/package.json tests/agents/package-lock.json $(@D)
	cd $(@D) && PATH="$(CACHE)/node/bin:$$PATH" npm install --engine-strict --no-audit --no-fund --loglevel error
	@touch $@

# The oldest versions that pyproject.toml allows of the libraries whose private parts are used.
OLDEST := apprise==2.4.0 msgspec==0.19.0 nats-py==2.17.0 websockets==17.0
test-oldest: $(VENV)/installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/oldest $(OLDEST)
	PYTHONPATH=$(abspath $(VENV))/oldest $(BIN)/pytest --numprocesses 3 tests/test_library_internals.py tests/dialects \
		tests/server/net/test_framing.py tests/server/api/test_http.py tests/server/api/test_publishing.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python -m bench.compare $(ARGS)

soak: $(VENV)/installed-dev
	$(BIN)/python -m bench.soak $(ARGS)

fuzz: $(VENV)/installed-dev
	$(BIN)/pytest --hypothesis-profile long --timeout 0 tests/journal/test_fuzz.py

# Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

$(VENV)/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@$(COMPILE)
	@touch $@ $(VENV)/installed

$(VENV)/installed-frameworks: $(VENV)/installed-dev
	$(INSTALL) '.[frameworks]'
	@touch $@
