add_library(replayring_wire STATIC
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
  tls.cc
  write_codec.cc)
target_link_libraries(replayring_wire PUBLIC replayring_core gRPC::grpc++ OpenSSL::SSL)
