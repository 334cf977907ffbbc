add_library(replayring_core STATIC
  access.cc
  array.cc
  batch_data.cc
  batch_plan.cc
  buffer_pool.cc
  checkpoint/checkpointer.cc
  checkpoint/disk.cc
  checkpoint/file.cc
  checkpoint/folder.cc
  checkpoint/folder_lock.cc
  checkpoint/records.cc
  checkpoint/restore.cc
  checkpoint/saved.cc
  checkpoint/table_loader.cc
  checkpoint/table_saver.cc
  checkpoint/version_file.cc
  copy.cc
  database.cc
  draw_history.cc
  ending_signals.cc
  episode_index.cc
  file_descriptor.cc
  files.cc
  fork.cc
  gate.cc
  gpu/arrays.cc
  gpu/blocks.cc
  gpu/gpu_kernels.cc
  gpu/loans.cc
  gpu/program.cc
  kernels/cpu/append.cc
  kernels/cpu/convert.cc
  kernels/cpu/cpu_kernels.cc
  kernels/cpu/gather.cc
  kernels/cpu/scatter.cc
  kernels/cpu/stack.cc
  kernels/cpu/tbb_executor.cc
  kernels/cpu/transitions.cc
  kernels/cpu/transposed.cc
  kernels/cpu/vector_ops.cc
  kernels/plan.cc
  leases.cc
  length_buckets.cc
  limiter.cc
  log.cc
  memory_budget.cc
  meter.cc
  pages.cc
  process_end.cc
  query.cc
  rings.cc
  samplers/priority_index.cc
  samplers/priority_tree.cc
  samplers/queue_index.cc
  samplers/settings.cc
  samplers/start_rule.cc
  samplers/uniform_selector.cc
  schema.cc
  shared_memory.cc
  steps.cc
  system_memory.cc
  table_store.cc
  table_store_append.cc
  table_store_sample.cc
  table_store_update.cc
  text.cc
  update.cc
  wait.cc
  weight_store.cc)
target_include_directories(replayring_core PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}>")
target_compile_features(replayring_core PUBLIC cxx_std_20)
target_include_directories(replayring_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(replayring_core
  PUBLIC absl::cleanup absl::inlined_vector absl::status absl::statusor absl::strings fmt::fmt Threads::Threads
  PRIVATE hwy::hwy spdlog::spdlog TBB::tbb)
# Each instruction set compiles the kernels again. On x86 only the baseline, AVX2 and plain AVX-512 differ for them.
target_compile_definitions(replayring_core PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1))")
# Highway includes these again for each instruction set, so they cannot share a unity file.
set_source_files_properties(kernels/cpu/append.cc kernels/cpu/gather.cc kernels/cpu/scatter.cc kernels/cpu/vector_ops.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(REPLAYRING_HAS_CUDA)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  replayring_add_fatbin(${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/cuda/kernels.cu)
  replayring_embed(replayring_core ${fatbin} replayring_cuda_kernels)
  target_sources(replayring_core PRIVATE gpu/cuda_gpu.cc gpu/cuda_memory.cc gpu/driver.cc)
  target_include_directories(replayring_core SYSTEM PRIVATE ${REPLAYRING_CUDA_INCLUDE})
  target_link_libraries(replayring_core PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(replayring_core PRIVATE gpu/no_cuda.cc)
endif()
