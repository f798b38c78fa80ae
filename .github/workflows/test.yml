name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.9", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: product
        uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: The Python that runs the tests
        uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python scripts/test.py --clients
        env:
          AFCLAUDE_PYTHON: ${{ steps.product.outputs.python-path }}
      - if: runner.os == 'Linux'
        run: |
          .venv/bin/ruff check .
          .venv/bin/ruff format --check .
          .venv/bin/mypy --strict
      - if: runner.os == 'Linux'
        run: python scripts/test.py --compare
        env:
          AFCLAUDE_PYTHON: ${{ steps.product.outputs.python-path }}
