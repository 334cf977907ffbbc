add_library(replayring_server STATIC
  acceptor.cc
  gpu_download.cc
  grpc_endpoint.cc
  http.cc
  listener.cc
  local_user.cc
  metrics.cc
  metrics_endpoint.cc
  request_wait.cc
  server.cc
  service.cc
  shm_endpoint.cc
  shm_session.cc
  shm_slots.cc)
target_link_libraries(replayring_server PUBLIC replayring_core
                      PRIVATE replayring_proto gRPC::grpc++_reflection prometheus-cpp::core)

add_library(replayring_config STATIC config.cc numbers.cc yaml_tree.cc)
target_include_directories(replayring_config SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_link_libraries(replayring_config PUBLIC replayring_core PRIVATE replayring_proto ${YAML_LIBRARY})
