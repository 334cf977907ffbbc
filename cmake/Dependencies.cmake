# Nothing is vendored or downloaded: environment.yml lists where ./run gets these.

function(replayring_lacks what)
  file(STRINGS ${PROJECT_SOURCE_DIR}/packaging/debian-packages.txt packages)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "${what} was not found. On Debian, install the dependencies:\n  apt-get install ${packages}")
endfunction()

# find_package, with a failure that says what to install.
macro(replayring_find package)
  find_package(${package} ${ARGN})
  if(NOT ${package}_FOUND)
    replayring_lacks(${package})
  endif()
endmacro()

find_package(Threads REQUIRED)
replayring_find(absl CONFIG)
replayring_find(fmt CONFIG)
replayring_find(hwy CONFIG)
replayring_find(spdlog CONFIG)
replayring_find(TBB CONFIG)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  replayring_lacks(xxHash)
endif()

# Protobuf's own package file, where it has one, also names the Abseil libraries that it needs.
set(REPLAYRING_PROTOBUF_MODE CONFIG)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  set(REPLAYRING_PROTOBUF_MODE MODULE)
  replayring_find(Protobuf MODULE)
endif()

if(REPLAYRING_GRPC)
  # Look for it first: without it, Debian's package file for gRPC stops CMake with an error that names no package.
  find_program(REPLAYRING_GRPC_PLUGIN grpc_cpp_plugin)
  if(NOT REPLAYRING_GRPC_PLUGIN)
    replayring_lacks(grpc_cpp_plugin)
  endif()
  replayring_find(OpenSSL)  # The one that gRPC brings.
  replayring_find(gRPC CONFIG)
  replayring_find(CLI11 CONFIG)
  replayring_find(nlohmann_json CONFIG)
  replayring_find(prometheus-cpp CONFIG)
  find_path(YAML_INCLUDE_DIR yaml.h)
  find_library(YAML_LIBRARY yaml)
  if(NOT YAML_INCLUDE_DIR OR NOT YAML_LIBRARY)
    replayring_lacks(libyaml)
  endif()
endif()

if(REPLAYRING_TORCH)
  find_package(Torch CONFIG REQUIRED)
endif()
