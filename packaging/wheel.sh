#!/usr/bin/env bash
# Builds one self-contained wheel from Debian 12's packages, into dist/. ./run wheel calls this.
# usage: wheel.sh PYTHON CACHE_FOLDER
set -euo pipefail

python=$("$1" -c 'import sys; print(sys.executable)') cache=$2
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cd "$root"

# Nothing may come from an active conda environment: its libraries need a newer libstdc++ than users have.
unset CXXFLAGS CPPFLAGS LDFLAGS CMAKE_ARGS LD_LIBRARY_PATH PYTHONPATH
tag=$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
venv=$cache/wheel-tools-$tag
export PATH=$venv/bin:/usr/bin:$PATH CMAKE_PREFIX_PATH=/usr CXX=/usr/bin/g++ CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

[[ $venv/bin/python -ef $python ]] || "$python" -m venv --clear "$venv"
"$python" -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
  <pyproject.toml | xargs -d '\n' pip install --quiet 'auditwheel==6.*' patchelf -r packaging/nvcc.txt
cuda=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13)

build=build/wheel-$tag
rm -rf "$build/unbundled"
python -m pip wheel . --verbose --no-deps --no-build-isolation --wheel-dir "$build/unbundled" \
  --config-settings build-dir="$build" --config-settings cmake.define.REPLAYRING_CUDA=ON \
  --config-settings cmake.define.CUDAToolkit_ROOT="$cuda"
auditwheel repair --wheel-dir dist "$build"/unbundled/*.whl
