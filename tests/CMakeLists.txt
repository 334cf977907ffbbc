add_custom_target(replayring_tests)

# replayring_test(NAME SOURCES ... LIBRARIES ...)
function(replayring_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -Og)  # Test code takes far longer to optimize than to run.
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  add_dependencies(replayring_tests ${name})
endfunction()

if(REPLAYRING_HAS_CUDA)
  add_subdirectory(simulated_gpu)
endif()
if(REPLAYRING_GRPC)
  add_subdirectory(config)
  add_subdirectory(faulty_system)
  add_subdirectory(fuzz)
endif()

replayring_test(concurrency_test
  SOURCES core/checkpoint/checkpoint_test.cc core/table/concurrency_test.cc core/table/seams_test.cc
  LIBRARIES replayring_client)
replayring_test(core_test
  SOURCES core/selection/uniform_test.cc core/device/kernels_test.cc core/table/leases_test.cc
          core/memory/memory_test.cc core/selection/priority_tree_test.cc core/table/snapshot_test.cc
          core/table/turns_test.cc
  LIBRARIES replayring_client hwy::hwy)
# So that the test of each instruction set knows which ones were built.
get_target_property(core_definitions replayring_core COMPILE_DEFINITIONS)
target_compile_definitions(core_test PRIVATE ${core_definitions})

replayring_test(request_test
  SOURCES core/checkpoint/format_test.cc core/request/settings_test.cc
  LIBRARIES replayring_client)

if(REPLAYRING_GRPC)
  replayring_test(transport_concurrency_test
    SOURCES client/concurrent_clients_test.cc
    LIBRARIES replayring)
  replayring_test(transport_test
    SOURCES client/client_test.cc wire/codec_test.cc client/learners_test.cc client/model_test.cc
            client/uniformity_test.cc
    LIBRARIES replayring replayring_wire)
  replayring_test(injection_test
    SOURCES injection/checkpoint_test.cc injection/code_map.cc injection/injector.cc injection/learning_test.cc
            injection/managing_test.cc injection/rig.cc injection/sweep.cc injection/table_model.cc
            injection/writing_test.cc
    LIBRARIES replayring ${CMAKE_DL_LIBS})
  # It defines functions of the C library, which the other files must see only as declared.
  set_source_files_properties(injection/injector.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(REPLAYRING_TORCH)
    replayring_test(torch_test
      SOURCES client/torch_test.cc
      LIBRARIES replayring replayring_torch)
  endif()
endif()

# Linking the simulator loads it first, so it is the libcuda.so.1 that replayring finds, even beside a real one.
if(REPLAYRING_GRPC AND REPLAYRING_HAS_CUDA)
  replayring_test(gpu_test
    SOURCES core/device/gpu_convert_test.cc core/device/gpu_driver_test.cc core/device/gpu_kernels_test.cc
            client/gpu_order_test.cc client/gpu_table_test.cc client/gpu_twin_test.cc
    LIBRARIES replayring simulated_gpu ${CMAKE_DL_LIBS})
  set_tests_properties(gpu_test PROPERTIES ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=unset:)
  find_file(REPLAYRING_CUDA_STUB libcuda.so PATHS ${REPLAYRING_CUDA_INCLUDE}/.. PATH_SUFFIXES lib/stubs lib64/stubs
            NO_DEFAULT_PATH)
  if(REPLAYRING_CUDA_STUB)
    target_compile_definitions(gpu_test PRIVATE RR_NVIDIA_STUB="${REPLAYRING_CUDA_STUB}")
  endif()
  if(REPLAYRING_TORCH AND Torch_VERSION VERSION_GREATER_EQUAL 2.13)
    target_sources(torch_test PRIVATE client/gpu_torch_test.cc)
    target_link_libraries(torch_test PRIVATE simulated_gpu)
    set_tests_properties(torch_test PROPERTIES ENVIRONMENT_MODIFICATION CUDA_VISIBLE_DEVICES=unset:)
  endif()
endif()
