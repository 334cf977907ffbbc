add_executable(replayring_cli checkpoint.cc health.cc info.cc main.cc serve.cc)
replayring_add_messages(replayring_cli grpc/health/v1/health)
set_target_properties(replayring_cli PROPERTIES OUTPUT_NAME replayring)
# Nearly all of it is CLI11, which takes three times as long to compile when optimized.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(replayring_cli PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring_cli PRIVATE replayring replayring_config replayring_proto CLI11::CLI11)
