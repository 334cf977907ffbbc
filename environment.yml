# Everything that ./run needs to build, test and lint. Versions are pinned here and not in a lock file of URLs,
# which would tie the project to one mirror.
name: replayring
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - cxx-compiler=2.0
  - gxx=15
  - cmake=4
  - ninja=1
  - ccache=4
  - cuda-nvcc-impl=13.0
  - cuda-driver-dev=13.0  # NVIDIA's stub of the driver, for a test.
  # C++ libraries
  - libgrpc=1.83
  - tbb-devel=2023
  - libhwy=1.4
  - spdlog=1.17
  - cli11=2
  - yaml=0.2
  - xxhash=0.8
  - prometheus-cpp=1.3
  - nlohmann_json=3
  - openssl=3
  - zlib=1
  - libtorch=2.13
  # Python: the oldest supported version
  - python=3.11
  - nanobind=2.12
  - numpy=2
  - ml_dtypes=0.5
  - pytorch-cpu=2.13
  - gymnasium=1.2
  - matplotlib-base=3
  # Tests and benchmarks
  - gtest=1.17
  - gmock=1.17
  - pytest=9
  - pytest-timeout=2
  - pytest-xdist=3
  - hypothesis=6
  - grpcio=1.83
  - protobuf=7
  - grpcurl=1
  - prometheus=2
  - prometheus_client=0
  - pyyaml=6
  # Linters
  - clang-22=22  # The compiler headers that clang-tidy needs.
  - clang-format=22
  - clang-tools=22
  - ruff=0.16
  - mypy=2
  - buf=1
  # conda-forge's JAX needs another Abseil than this gRPC does.
  - pip
  - pip:
      - jax==0.10.*
