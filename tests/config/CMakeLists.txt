# tests/python/test_config_meaning.py runs this program.
add_executable(print_config print_config.cc)
target_link_libraries(print_config PRIVATE replayring_config nlohmann_json::nlohmann_json)
target_compile_options(print_config PRIVATE -Og)  # The JSON library takes far longer to optimize than to run.
