add_executable(replayring_cli checkpoint.cc health.cc info.cc info_json.cc main.cc screen.cc serve.cc top.cc top_view.cc)
replayring_add_messages(replayring_cli grpc/health/v1/health)
set_target_properties(replayring_cli PROPERTIES OUTPUT_NAME replayring)
# Nearly all of these is CLI11 and JSON, which take three times as long to compile when optimized.
set_source_files_properties(info_json.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(replayring_cli PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring_cli PRIVATE replayring replayring_config replayring_wire CLI11::CLI11
                      nlohmann_json::nlohmann_json)
