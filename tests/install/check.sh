#!/usr/bin/env bash
# Installs the package into a new virtual environment, and uses it from outside the checkout.
# usage: check.sh PYTHON REQUIREMENT [FRAMEWORK...]
# REQUIREMENT is a wheel or a git+file:// URL. With FRAMEWORKs, pip's names for PyTorch, JAX, grpcio and Protobuf, it
# also checks the order of imports.
set -euo pipefail

tests=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH

"$1" -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
pip install --quiet "$2"
pip install --quiet gymnasium pytest pytest-timeout
[[ $2 != *.whl ]] || REPLAYRING_WHEEL=$(realpath "$2")
export REPLAYRING_WHEEL
shift 2

cd "$work"
pytest -p no:cacheprovider "$tests/install" "$tests/python/test_cli.py"
if [[ $# -gt 0 ]]; then
  pip install --quiet "$@"
  pytest -p no:cacheprovider "$tests/python/test_imports.py"
fi
