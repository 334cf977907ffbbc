replayring_find(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The package is put together in the build folder: the module, its type stub, and links to the Python sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/replayring)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/replayring replayring/*)
list(FILTER sources EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/replayring/${source} ${package}/${source} SYMBOLIC)
endforeach()

nanobind_add_module(replayring_module NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN replayring
                    src/arguments.cc src/arrays.cc src/calls.cc src/dlpack.cc src/ending.cc src/module.cc
                    src/options.cc src/sampling.cc src/tables.cc src/writing.cc)
set_target_properties(replayring_module PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
get_directory_property(nanobind_library BUILDSYSTEM_TARGETS) # Its name depends on the ABI.
list(FILTER nanobind_library INCLUDE REGEX ^nanobind)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(replayring_module PRIVATE REPLAYRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(replayring_module PRIVATE replayring)
target_link_options(replayring_module PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

nanobind_add_stub(replayring_python MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package}
                  DEPENDS replayring_module)

if(SKBUILD) # scikit-build-core adds the Python sources itself.
  install(TARGETS replayring_module LIBRARY DESTINATION replayring)
  install(TARGETS replayring_cli RUNTIME DESTINATION replayring/bin)
  install(FILES ${package}/_core.pyi DESTINATION replayring)
endif()
