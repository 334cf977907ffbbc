add_library(faulty_system MODULE faulty_system.cc)
set_target_properties(faulty_system PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_link_libraries(faulty_system PRIVATE ${CMAKE_DL_LIBS})
