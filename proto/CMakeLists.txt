# The messages of the protocol, of settings and of checkpoints. No gRPC stubs carry them: both ends handle gRPC's raw
# buffers, so that payloads are borrowed and not copied.
add_library(replayring_messages STATIC)
replayring_add_messages(replayring_messages replayring/v1/checkpoint)
replayring_add_messages(replayring_messages replayring/v1/replay)
replayring_add_messages(replayring_messages replayring/v1/shm)
target_link_libraries(replayring_messages PUBLIC protobuf::libprotobuf)
