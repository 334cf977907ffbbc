add_library(replayring_server STATIC
  acceptor.cc
  grpc/call_dispatcher.cc
  grpc/gpu_download.cc
  grpc/grpc_endpoint.cc
  held_deliveries.cc
  learner_connection.cc
  listener.cc
  local_user.cc
  metrics/http.cc
  metrics/metrics.cc
  metrics/metrics_endpoint.cc
  queue_learners.cc
  request_wait.cc
  server.cc
  service.cc
  shm/shm_endpoint.cc
  shm/shm_session.cc
  shm/shm_slots.cc)
target_link_libraries(replayring_server PUBLIC replayring_core
                      PRIVATE replayring_wire gRPC::grpc++_reflection prometheus-cpp::core)

# gRPC's generated service only names the service to reflection. It answers no call, so it is not optimized.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/replayring/v1/replay.grpc.pb)
add_custom_command(
  OUTPUT ${stubs}.cc ${stubs}.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --plugin=protoc-gen-grpc=${REPLAYRING_GRPC_PLUGIN}
          --grpc_out ${CMAKE_CURRENT_BINARY_DIR} replayring/v1/replay.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/replayring/v1/replay.proto)
set_source_files_properties(${stubs}.cc PROPERTIES COMPILE_OPTIONS "-w;-O0;-fno-sanitize=all" SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(replayring_server PRIVATE ${stubs}.cc)
target_include_directories(replayring_server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_library(replayring_config STATIC config/config.cc config/numbers.cc config/table_config.cc config/yaml_keys.cc
            config/yaml_tree.cc)
target_include_directories(replayring_config SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_link_libraries(replayring_config PUBLIC replayring_core PRIVATE replayring_wire ${YAML_LIBRARY})
