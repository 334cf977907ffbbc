add_library(replayring_proto STATIC
  address.cc
  array_codec.cc
  batch_codec.cc
  grpc_frame.cc
  grpc_runtime.cc
  message_stream.cc
  parse.cc
  payload.cc
  shm_socket.cc
  stats_codec.cc
  table_codec.cc
  tls.cc
  write_codec.cc)
# No stubs are generated. Both ends handle gRPC's raw buffers, so that payloads are borrowed and not copied.
replayring_add_messages(replayring_proto replayring/v1/replay)
replayring_add_messages(replayring_proto replayring/v1/shm)
target_link_libraries(replayring_proto PUBLIC replayring_core protobuf::libprotobuf gRPC::grpc++ OpenSSL::SSL)
