name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  WANDB_MODE: offline
  WANDB_ERROR_REPORTING: "false"
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # Each system once, and each supported Python once.
        include:
          - { os: ubuntu-latest, python: "3.13" }
          - { os: windows-latest, python: "3.11" }
          - { os: macos-latest, python: "3.12" }
    defaults:
      run:
        shell: bash # which stops at the first command that fails, on Windows too
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install torch without Linux's CUDA libraries
        if: runner.os == 'Linux'
        run: python -m pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
      - name: Install
        run: python -m pip install -e ".[dev]" -c constraints.txt
      - name: Lint
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports --no-cache
      - name: Test
        run: python -m pytest -q -n auto --maxprocesses 4 --dist worksteal
