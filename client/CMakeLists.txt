# The client with the local transport. It needs no gRPC, so it can run under ThreadSanitizer.
add_library(replayring_client STATIC
  batch.cc
  client.cc
  connection.cc
  local_transport.cc
  overlap.cc
  queries.cc
  step_buffer.cc
  step_call.cc
  step_input.cc
  stream.cc
  writer.cc)
target_link_libraries(replayring_client PUBLIC replayring_core)

if(REPLAYRING_GRPC)
  add_library(replayring_remote STATIC
    remote/append_link.cc
    remote/channel.cc
    remote/connect.cc
    remote/grpc_channel.cc
    remote/grpc_transport.cc
    remote/link_watch.cc
    remote/mapped_slots.cc
    remote/name_lookup.cc
    remote/remote_sink.cc
    remote/shm_link.cc
    remote/shm_transport.cc
    remote/tls_mismatch.cc
    shards/crew.cc
    shards/discovery.cc
    shards/merged_batch.cc
    shards/queue_draw.cc
    shards/sampling.cc
    shards/shard.cc
    shards/shard_set.cc
    shards/sharded_transport.cc
    shards/weighing.cc
    shards/writing.cc)
  target_link_libraries(replayring_remote PUBLIC replayring_client PRIVATE replayring_proto)
  add_library(replayring::client ALIAS replayring_remote)
endif()

if(REPLAYRING_TORCH)
  add_library(replayring_torch STATIC torch.cc)
  target_link_libraries(replayring_torch PUBLIC replayring_client torch)
  if(REPLAYRING_GRPC)
    target_link_libraries(replayring_torch PUBLIC replayring_remote)
  endif()
  add_library(replayring::torch ALIAS replayring_torch)
endif()
