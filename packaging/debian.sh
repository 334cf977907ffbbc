# Sourced by ./run: the dependencies from Debian's packages and a virtual environment, where there is no conda tool.

debian_prefix=$cache/venv-$(cat "$root"/packaging/{debian-*,requirements}.txt | sha256sum | cut -c1-12)

# install_debian_packages LIST...
install_debian_packages() {
  local package missing=()
  grep -qsx ID=debian /etc/os-release || fail "install micromamba, mamba or conda first; only Debian can do without"
  while read -r package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done < <(cat "$@")
  [[ ${#missing[@]} -gt 0 ]] || return 0
  [[ $EUID -eq 0 ]] || fail "first run: sudo apt-get update && sudo apt-get install --no-install-recommends ${missing[*]}"
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${missing[@]}"
}

install_debian() {
  install_debian_packages "$root"/packaging/debian-*.txt
  echo "Installing the Python packages into $prefix (about 3 GB to download, most of it for PyTorch)"
  /usr/bin/python3 -m venv "$prefix"
  "$prefix/bin/pip" install --quiet --requirement "$root/packaging/requirements.txt"
}

activate_debian() {
  export CMAKE_PREFIX_PATH=/usr CC=/usr/bin/gcc CXX=/usr/bin/g++
  # The benchmarks and the set of warnings go with the versions in environment.yml.
  configure_flags=(-DREPLAYRING_CUDA=AUTO -DREPLAYRING_BENCH=OFF -DREPLAYRING_WERROR=OFF
    "-DPython_EXECUTABLE=$prefix/bin/python")
}
