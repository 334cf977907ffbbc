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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/replayring
          key: replayring-${{ hashFiles('environment.yml') }}-${{ github.sha }}
          restore-keys: replayring-${{ hashFiles('environment.yml') }}-
      - run: ./run lint
      - run: ./run test
