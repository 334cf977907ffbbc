add_executable(replayring_bench
  fill.cc gather.cc harness.cc kernels.cc main.cc memory.cc overheads.cc scaling.cc scatter.cc selection.cc
  vector_ops.cc)
target_link_libraries(replayring_bench PRIVATE replayring::replayring replayring::torch)
