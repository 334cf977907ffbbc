# Sourced by ./run: the dependencies from conda-forge, as environment.yml lists them.

# A changed environment.yml gets an environment of its own.
conda_prefix=$cache/env-$(sha256sum <"$root/environment.yml" | cut -c1-12)

conda_tool() {
  type -P micromamba || type -P mamba || type -P conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}"
}

install_conda() {
  echo "Installing the dependencies into $prefix (about 1 GB to download)"
  PYTHONNOUSERSITE=1 "$(conda_tool)" env create --yes --quiet --prefix "$prefix" --file "$root/environment.yml"
}

activate_conda() {
  export CMAKE_PREFIX_PATH=$prefix CC=$prefix/bin/gcc CXX=$prefix/bin/g++
  configure_flags=()
}
