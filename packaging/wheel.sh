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
  <pyproject.toml | xargs -d '\n' pip install --quiet 'auditwheel==6.*' patchelf wheel -r packaging/nvcc.txt
cuda=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13)

build=build/wheel-$tag
rm -rf "$build"/{unbundled,bundled,unpacked}
python -m pip wheel . --verbose --no-deps --no-build-isolation --wheel-dir "$build/unbundled" \
  --config-settings build-dir="$build" --config-settings cmake.define.REPLAYRING_CUDA=ON \
  --config-settings cmake.define.CUDAToolkit_ROOT="$cuda"
auditwheel repair --wheel-dir "$build/bundled" "$build"/unbundled/*.whl

# The licences of what is bundled, and of what is compiled in from headers. Debian's refer to its common ones.
wheel unpack --dest "$build/unpacked" "$build"/bundled/*.whl
tree=$(echo "$build"/unpacked/*)
licences=$(echo "$tree"/*.dist-info)/licenses
packages=$(basename -a "$tree"/replayring.libs/* | sed -E 's/-[0-9a-f]{8}\././; s|^|*/|' | xargs dpkg --search | cut -d: -f1)
for package in $packages libcli11-dev libhwy-dev libxxhash-dev nlohmann-json3-dev; do
  cp "/usr/share/doc/$package/copyright" "$licences/$package.txt"
done
cp -rL /usr/share/common-licenses "$licences"
cp "$venv"/lib/python3*/site-packages/nanobind-*.dist-info/licenses/LICENSE "$licences/nanobind.txt"
mkdir -p dist
wheel pack --dest-dir dist "$tree"
