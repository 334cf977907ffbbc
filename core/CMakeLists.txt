# Each folder is a layer, and is compiled as one unit in a unity build. docs/architecture.md lists them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
if(REPLAYRING_HAS_CUDA)
  list(REMOVE_ITEM sources device/cuda/no_cuda.cc)
else()
  list(REMOVE_ITEM sources device/cuda/cuda_gpu.cc device/cuda/cuda_memory.cc device/cuda/driver.cc)
endif()
add_library(replayring_core STATIC ${sources})
set_target_properties(replayring_core PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  string(REGEX MATCH "^[a-z]+" layer ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${layer})
endforeach()
target_include_directories(replayring_core PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}>")
target_compile_features(replayring_core PUBLIC cxx_std_20)
target_include_directories(replayring_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(replayring_core
  PUBLIC replayring_messages absl::cleanup absl::inlined_vector absl::status absl::statusor absl::strings fmt::fmt Threads::Threads
  PRIVATE hwy::hwy spdlog::spdlog TBB::tbb)
# Each instruction set compiles the kernels again. On x86 only the baseline, AVX2 and plain AVX-512 differ for them.
target_compile_definitions(replayring_core PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1))")
# Highway includes these again for each instruction set, so they cannot share a unity file.
set_source_files_properties(device/cpu/append.cc device/cpu/gather.cc device/cpu/scatter.cc device/cpu/vector_ops.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(REPLAYRING_HAS_CUDA)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  replayring_add_fatbin(${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/device/cuda/kernels/kernels.cu)
  replayring_embed(replayring_core ${fatbin} replayring_cuda_kernels)
  target_include_directories(replayring_core SYSTEM PRIVATE ${REPLAYRING_CUDA_INCLUDE})
  target_link_libraries(replayring_core PRIVATE ${CMAKE_DL_LIBS})
endif()
