# `cmake --install`: the executable, the public headers, the .proto file and a package for find_package(replayring).
# The component "server" is the executable alone.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set_target_properties(replayring_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS replayring_cli COMPONENT server)
install(DIRECTORY include/replayring TYPE INCLUDE)
install(FILES proto/replayring/v1/replay.proto DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/replayring/v1)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/replayring)
set_target_properties(replayring_remote PROPERTIES EXPORT_NAME client)
install(TARGETS replayring replayring_client replayring_core replayring_messages replayring_remote
        replayring_server replayring_wire EXPORT replayring-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT replayring-targets NAMESPACE replayring:: DESTINATION ${package_folder})
if(REPLAYRING_TORCH) # Apart, so that a program without libtorch never looks for it.
  set_target_properties(replayring_torch PROPERTIES EXPORT_NAME torch)
  install(TARGETS replayring_torch EXPORT replayring-torch-targets)
  install(EXPORT replayring-torch-targets NAMESPACE replayring:: DESTINATION ${package_folder})
endif()

configure_file(cmake/replayring-config.cmake.in replayring-config.cmake @ONLY)
write_basic_package_version_file(replayring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/replayring-config.cmake ${PROJECT_BINARY_DIR}/replayring-config-version.cmake
        DESTINATION ${package_folder})
