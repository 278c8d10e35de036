# What a build for Windows needs, before any target is made.
if(MSVC)
  message(FATAL_ERROR "Tilewave is built with MinGW-w64. Programs that MSVC compiles can then use its DLL.")
endif()
add_compile_definitions(__USE_MINGW_ANSI_STDIO=1 WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # GCC spills AVX registers with aligned moves, but cannot align the stack for them on Windows (its bug 54412).
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()

# Each DLL and program holds its own runtimes, so that it is one file to ship.
add_link_options(-static LINKER:--stack,8388608)
set(CMAKE_SHARED_LIBRARY_PREFIX "")
if(is_top_level)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}) # programs find a DLL that lies beside them
endif()

# The DLL exports what the headers mark with TW_API. MSVC's `lib /def` makes its import library from this list too.
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})
set(exports "LIBRARY tilewave.dll\nEXPORTS\n")
foreach(header IN LISTS public_headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "\nTW_API [^;(]*" declarations "${text}")
  list(TRANSFORM declarations REPLACE "^.*[ *\n](tw_[a-z0-9_]+)$" "    \\1\n")
  string(APPEND exports ${declarations})
endforeach()
file(CONFIGURE OUTPUT tilewave.def CONTENT "${exports}")
