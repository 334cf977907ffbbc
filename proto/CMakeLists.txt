# Only the messages are generated. Both ends handle gRPC's raw buffers, so that payloads are borrowed, not copied.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/replayring/v1/replay.pb)
add_custom_command(
  OUTPUT ${generated}.cc ${generated}.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${CMAKE_CURRENT_BINARY_DIR}
          replayring/v1/replay.proto
  DEPENDS replayring/v1/replay.proto)
set_source_files_properties(${generated}.cc PROPERTIES COMPILE_OPTIONS -w)

add_library(replayring_proto STATIC ${generated}.cc codec.cc grpc_frame.cc grpc_runtime.cc message_stream.cc payload.cc)
target_include_directories(replayring_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(replayring_proto PUBLIC replayring_core protobuf::libprotobuf gRPC::grpc++)
