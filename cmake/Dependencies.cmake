# Nothing is vendored or downloaded: environment.yml lists where ./run gets these.

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)

if(REPLAYRING_GRPC)
  # Protobuf's own package file, where it has one, also names the Abseil libraries that it needs.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(yaml-cpp CONFIG REQUIRED)
endif()

if(REPLAYRING_TORCH)
  find_package(Torch CONFIG REQUIRED)
endif()
