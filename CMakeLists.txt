cmake_minimum_required(VERSION 3.20)
project(tilewave VERSION 0.1.0 LANGUAGES C)

option(TILEWAVE_TESTS "Build the C tests" OFF)
option(TILEWAVE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TILEWAVE_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS kernels/*.c kernels/*.h)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/kernels -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_files} cmake/embed.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX src/core/system/)
list(APPEND library_sources src/core/system/linux.c)
add_library(tilewave_objects OBJECT ${library_sources} embedded.c)
target_include_directories(tilewave_objects PRIVATE include src)

add_library(tilewave SHARED $<TARGET_OBJECTS:tilewave_objects>)
add_library(tilewave_static STATIC $<TARGET_OBJECTS:tilewave_objects>)
foreach(library tilewave_objects tilewave tilewave_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m
                        $<BUILD_INTERFACE:$<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>>)
endforeach()
set_target_properties(tilewave PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(tilewave_static PROPERTIES OUTPUT_NAME tilewave)

if(TILEWAVE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/install)
endif()

foreach(part cli cblas python)
  add_subdirectory(${part})
endforeach()
if(NOT SKBUILD) # pip takes only the package and the program
  add_subdirectory(examples)
  add_subdirectory(bench)
  include(cmake/install.cmake)
endif()
