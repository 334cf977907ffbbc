# The client with the local transport. It needs no gRPC.
add_library(replayring_client STATIC
  batch.cc
  client.cc
  connection.cc
  local/local_transport.cc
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
    connect.cc
    grpc/append_link.cc
    grpc/channel.cc
    grpc/delivery_tracker.cc
    grpc/grpc_channel.cc
    grpc/grpc_transport.cc
    grpc/link_watch.cc
    grpc/name_lookup.cc
    grpc/remote_sink.cc
    grpc/tls_mismatch.cc
    shards/discovery.cc
    shards/merged_batch.cc
    shards/queue_draw.cc
    shards/sampling.cc
    shards/shard.cc
    shards/shard_set.cc
    shards/sharded_transport.cc
    shards/timed_out_draws.cc
    shards/weighing.cc
    shards/writing.cc
    shm/mapped_slots.cc
    shm/shm_link.cc
    shm/shm_transport.cc)
  target_link_libraries(replayring_remote PUBLIC replayring_client PRIVATE replayring_wire)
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
