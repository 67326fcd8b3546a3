# The engine, training and Slurm suites need root and micromamba: .ci/run has them.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The oldest and the newest Python in the classifiers.
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # The runner's image has it. Without a browser, the tests of pages would be skipped.
      - run: google-chrome --version
      - run: python -m pip install tox
      - run: python -m tox
