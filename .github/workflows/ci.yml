name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/replayring/ccache
            ~/.cache/replayring/mypy
            ~/.cache/replayring/tidy
          key: replayring-${{ github.sha }}
          restore-keys: replayring-
      - run: ./run lint
      - run: ./run test

  wheel:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: ./run wheel
      - run: tests/install/check.sh python3 dist/*.whl

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv ~/venv && ~/venv/bin/pip install pytest pytest-timeout
      - run: ~/venv/bin/pytest tests/deploy/test_compose.py
