# Each target makes what it needs in .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# These need a server, a browser, a model or packages, or take long. Each skips when its program is missing.
MARKED := slow or browser or fleet or llama or reference or projects or harbor

.PHONY: demo fleet test test-marked lint check docs bench soak

demo: .venv/installed
	$(BIN)/treadle demo

fleet: .venv/installed-dev
	sh .ci/fleet
	$(BIN)/python -m scripts.fleet

test: .venv/installed-dev
	$(BIN)/pytest -n auto -m "not ($(MARKED))"

test-marked: .venv/installed-dev
	$(BIN)/pytest -n auto --timeout 360 -m "$(MARKED)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

check:
	bash .ci/run

docs: .venv/installed-dev
	$(BIN)/python scripts/reference.py > docs/commands.md
	$(BIN)/python scripts/front_ends.py >> docs/commands.md

bench: .venv/installed-dev
	$(BIN)/python -m bench

soak: .venv/installed
	$(BIN)/python -m soak

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(PIP) --constraint requirements-dev.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --requirement requirements-dev.txt
	touch $@
