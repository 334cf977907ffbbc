add_library(replayring_server STATIC
  acceptor.cc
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

add_library(replayring_config STATIC config/config.cc config/numbers.cc config/table_config.cc config/yaml_keys.cc
            config/yaml_tree.cc)
target_include_directories(replayring_config SYSTEM PRIVATE ${YAML_INCLUDE_DIR})
target_link_libraries(replayring_config PUBLIC replayring_core PRIVATE replayring_wire ${YAML_LIBRARY})
