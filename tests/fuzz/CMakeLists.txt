add_library(fuzz_targets STATIC checkpoint.cc fixture.cc input.cc requests.cc shm.cc wire.cc)
target_link_libraries(fuzz_targets PUBLIC replayring_server replayring_wire)
target_compile_definitions(fuzz_targets
  PRIVATE RR_FORMAT_1_CHECKPOINT="${PROJECT_SOURCE_DIR}/tests/python/fixtures/checkpoint-v1.rr")

if(REPLAYRING_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer fuzzer.cc)
  target_link_libraries(fuzzer PRIVATE fuzz_targets absl::log_globals)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  target_compile_options(fuzz_targets PRIVATE -Og)
  replayring_test(mutation_test SOURCES mutation_test.cc LIBRARIES fuzz_targets)
endif()
