# A stand-in for NVIDIA's driver, for tests only. See docs/gpu.md.
add_library(simulated_gpu SHARED driver.cc grid.cc memory.cc streams.cc)
set_target_properties(simulated_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated_gpu)
target_include_directories(simulated_gpu PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
target_include_directories(simulated_gpu SYSTEM PUBLIC ${REPLAYRING_CUDA_INCLUDE})
target_compile_options(simulated_gpu PRIVATE -fno-strict-aliasing)
