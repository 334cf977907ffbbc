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
      # Some tests make network namespaces, which Ubuntu 24.04 allows only to root, and some act as a second user, who
      # has to reach the checkout and the environment. With CI=true these tests fail if they lack the rights.
      - run: chmod o+x ~ ~/.cache
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" ./run test
      - name: Let the cache action read what root has written
        run: sudo chown --recursive "$USER" ~/.cache/replayring

  wheel:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # Without micromamba there is no Python 3.12, and ./run wheel would leave out the wheel for 3.12 and later.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./run wheel
      - name: Check the wheel for Python 3.11
        run: tests/install/check.sh python3 dist/*-cp311-*.whl
      - name: Check the wheel for Python 3.12 and later, beside the frameworks
        run: tests/install/check.sh ~/.cache/replayring/python-3.12/bin/python dist/*-abi3-*.whl torch jax grpcio protobuf
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv ~/venv && ~/venv/bin/pip install pytest pytest-timeout
      - run: ~/venv/bin/pytest tests/deploy/test_compose.py
