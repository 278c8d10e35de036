# The program reads the library's schemas. Its parts are a library so that the fuzzers can call them.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
list(FILTER cli_sources EXCLUDE REGEX "/main.c$|${other_systems}")
add_library(tilewave_cli_parts STATIC ${cli_sources})
target_include_directories(tilewave_cli_parts PUBLIC . ../src)
target_compile_definitions(tilewave_cli_parts PUBLIC _GNU_SOURCE)
target_compile_options(tilewave_cli_parts PUBLIC -Wno-missing-field-initializers) # rows of tables leave defaults out
set_source_files_properties(profile/roofline.c PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
target_link_libraries(tilewave_cli_parts PUBLIC tilewave_static Threads::Threads m)

add_executable(tilewave_cli main.c)
target_link_libraries(tilewave_cli PRIVATE tilewave_cli_parts)
set_target_properties(tilewave_cli PROPERTIES OUTPUT_NAME tilewave RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  # The program lies apart from the package and its OpenMP, so it takes its own.
  find_library(static_openmp libgomp.a HINTS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
  if(static_openmp AND openmp STREQUAL gomp AND NOT WIN32)
    target_link_libraries(tilewave_cli PRIVATE tilewave_static ${static_openmp})
    target_link_options(tilewave_cli PRIVATE LINKER:--as-needed)
  endif()
  install(TARGETS tilewave_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS tilewave_cli)
endif()

if(TILEWAVE_TESTS AND NOT WIN32)
  add_subdirectory(../tests/cli ${PROJECT_BINARY_DIR}/tests/cli)
  add_subdirectory(../tests/fuzz ${PROJECT_BINARY_DIR}/tests/fuzz)
endif()
