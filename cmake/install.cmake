# Headers, libraries, a CMake package and a pkg-config file. The installed tree may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewave)
set_target_properties(tilewave_static PROPERTIES EXPORT_NAME static)
set_target_properties(tilewave_cblas PROPERTIES EXPORT_NAME cblas SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS tilewave tilewave_static tilewave_cblas EXPORT tilewave-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES cblas/tilewave_cblas.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT tilewave-targets NAMESPACE tilewave:: DESTINATION ${package_folder})

# A client of the static library needs the OpenMP runtime that it was compiled for, whatever its own language.
target_link_libraries(tilewave_static INTERFACE "$<INSTALL_INTERFACE:${OpenMP_C_LIB_NAMES}>")
list(TRANSFORM OpenMP_C_LIB_NAMES PREPEND -l OUTPUT_VARIABLE openmp_flags)
list(JOIN openmp_flags " " openmp_flags)
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewave.pc.in tilewave.pc @ONLY)
write_basic_package_version_file(tilewave-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilewave.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES cmake/tilewave-config.cmake ${PROJECT_BINARY_DIR}/tilewave-config-version.cmake
        DESTINATION ${package_folder})
