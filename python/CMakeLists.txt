# The Python package, assembled in this folder of the build tree: put it on PYTHONPATH, or let pip install it.
if(CMAKE_CROSSCOMPILING) # Python_INCLUDE_DIR and Python_LIBRARY name the target's
  find_package(Python 3.11 QUIET COMPONENTS Development.Module)
else()
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs the headers of Python 3.11 or later")
  endif()
  message(STATUS "No headers of Python 3.11 or later: the Python package is left out")
  return()
endif()

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(tilewave_native MODULE ${native_sources})
target_include_directories(tilewave_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_include_directories(tilewave_native PRIVATE ../src)
target_link_libraries(tilewave_native PRIVATE tilewave_static)
set_target_properties(tilewave_native PROPERTIES
  OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tilewave)
if(WIN32) # python3.dll is the stable ABI, and serves every release
  find_library(TILEWAVE_PYTHON_ABI python3 HINTS ${Python_LIBRARY_DIRS} NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  target_link_libraries(tilewave_native PRIVATE ${TILEWAVE_PYTHON_ABI})
  set_target_properties(tilewave_native PROPERTIES SUFFIX .pyd)
else()
  target_link_options(tilewave_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     tilewave/*.py tilewave/*.pyi tilewave/py.typed)
foreach(module ${modules})
  configure_file(${module} ${module} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS tilewave_native DESTINATION tilewave COMPONENT python)
endif()

# pip records this entry point, by which torch.compile finds its backend. The build tree needs the same record.
set(record ${CMAKE_CURRENT_BINARY_DIR}/tilewave-${PROJECT_VERSION}.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: tilewave\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${record}/entry_points.txt "[torch_dynamo_backends]\ntilewave = tilewave.torch:backend\n")

# A manylinux wheel may not count on the system's OpenMP. Its copy keeps the usual name, as PyTorch's does, so that a
# process has one runtime and one pool of threads whichever loads first.
if(SKBUILD AND openmp STREQUAL gomp AND NOT WIN32)
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} runtime)
  install(FILES ${runtime} DESTINATION tilewave RENAME libgomp.so.1 COMPONENT python)
  set_target_properties(tilewave_native PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
