# Headers, libraries, a CMake package and a pkg-config file. The installed tree may be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewave)
set_target_properties(tilewave_static PROPERTIES EXPORT_NAME static)
set_target_properties(tilewave_cblas PROPERTIES EXPORT_NAME cblas SOVERSION ${PROJECT_VERSION_MAJOR})
install(TARGETS tilewave tilewave_static tilewave_cblas EXPORT tilewave-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY kernels/tile kernels/arch DESTINATION ${CMAKE_INSTALL_DATADIR}/tilewave/kernels) # to read, and for editors
install(FILES cblas/tilewave_cblas.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT tilewave-targets NAMESPACE tilewave:: DESTINATION ${package_folder})

if(WIN32)
  install(FILES ${PROJECT_BINARY_DIR}/tilewave.def TYPE LIB)
endif()

# A client of the static library needs the OpenMP runtime that it was compiled for, whatever its own language.
list(TRANSFORM openmp REPLACE "^([^/]+)$" "-l\\1" OUTPUT_VARIABLE openmp_flags)
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader_flags)
list(JOIN openmp_flags " " openmp_flags)
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewave.pc.in tilewave.pc @ONLY)
write_basic_package_version_file(tilewave-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilewave.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES cmake/tilewave-config.cmake ${PROJECT_BINARY_DIR}/tilewave-config-version.cmake
        DESTINATION ${package_folder})
