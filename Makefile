# Every target sets up .venv first. Choose another interpreter with `make demo PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
WORKERS := -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all quick lint learning wine

demo: $(READY)
	$(BIN)/python -m rl_pipeline algo=ppo env=unity_race

test: $(READY)
	$(BIN)/python -m pytest -q $(WORKERS) -m "not long"

test-all: $(READY)
	$(BIN)/python -m pytest -q $(WORKERS)

quick: $(READY)
	$(BIN)/python -m pytest -q $(WORKERS) -m "not slow and not long"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

learning: $(READY)
	$(BIN)/python benchmarks/learning.py

# The tests on Windows Python, as in `make wine FOLDER=~/wine ARGS="-x tests/test_windows.py"`.
wine: $(READY)
	tests/wine/check.sh $(or $(FOLDER),$(error Name a folder: make wine FOLDER=~/wine)) $(ARGS)

# torch goes in first, so that no other package can choose its version.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else "Python 3.11 to 3.13 is needed. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0 -c constraints.txt
	$(BIN)/python -m pip install --quiet -e ".[dev]" -c constraints.txt
	touch $@
