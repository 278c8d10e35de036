# Each test_*.c is one program. It links the static library, so it may call internal functions.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS support/*.c)
if(WIN32) # the CPU's tests: the others need the simulator, or stand-ins for Linux's drivers
  list(FILTER tests INCLUDE REGEX "/test_(conv|cpu_(kernels|contraction|embedding)|dtype|epilogue|gemm|operators|permute|ranges|reduce|sweep|system|tensor).c$")
  list(FILTER support EXCLUDE REGEX /host_compiler.c$)
endif()
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC SOURCE_ROOT="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC tilewave_static m)

foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

target_link_libraries(test_operators PRIVATE tilewave_cli_parts)

if(WIN32)
  return()
endif()

# Every instance of each tier runs on the GPU, if there is one. The simulator takes a quarter, and make test-full the rest.
foreach(device sim:sm90 sim:sm80 cuda cuda:0:sm80)
  foreach(shard 0/4 1/4 2/4 3/4)
    set(sizes 2)
    set(only "")
    if(device MATCHES "^sim")
      set(sizes 1) # make test-full adds the second
      if(NOT shard STREQUAL 0/4)
        set(only CONFIGURATIONS full)
      endif()
    endif()
    add_test(NAME sweep_${device}_${shard} ${only}
             COMMAND test_sweep --device ${device} --instances 1 --sizes ${sizes} --repeats 0 --shard ${shard})
    set_tests_properties(sweep_${device}_${shard} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

# Blackwell's tiers. An H100 runs sm120's instances, but only the simulator has tensor memory.
foreach(device sim:sm100 sim:sm120 cuda:0:sm120)
  set(sweep test_sweep --device ${device} --instances 1 --sizes 1 --repeats 0)
  add_test(NAME sweep_${device} COMMAND ${sweep} --shard 0/12)
  add_test(NAME sweep_${device}_whole CONFIGURATIONS full COMMAND ${sweep})
  set_tests_properties(sweep_${device} sweep_${device}_whole PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# Those problems are the first that each instance serves. These pair the rarer features with random instances.
foreach(feature grouped transposed gradient prologue ranged)
  add_test(NAME sweep_${feature} COMMAND test_sweep --device sim:sm90 --operator ${feature} --count 6 --sizes 2 --work 1)
endforeach()

# The portable tier's targets have most instances in common, and take different shares of them.
foreach(arguments "sm80;0" "sm86;1" "sm89;2" "sm100;3" "sm120;4")
  list(GET arguments 0 arch)
  add_test(NAME resources_${arch} COMMAND test_resources ${arguments})
  set_tests_properties(resources_${arch} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# Each test_mock_*.c runs against a stand-in for NVIDIA's driver and compiler.
add_library(mock_nvidia SHARED mock/nvidia.c)
target_include_directories(mock_nvidia PRIVATE . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
add_library(mock_support STATIC mock/install.c mock/toy.c)
target_compile_definitions(mock_support PUBLIC MOCK_LIBRARY="$<TARGET_FILE:mock_nvidia>")
target_link_libraries(mock_support PUBLIC test_support mock_nvidia)
file(GLOB mock_tests CONFIGURE_DEPENDS test_mock_*.c)
foreach(source IN LISTS mock_tests)
  get_filename_component(name ${source} NAME_WE)
  target_link_libraries(${name} PRIVATE mock_support)
endforeach()

target_link_options(test_mock_faults PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=free)

file(GLOB pip_folders $ENV{VIRTUAL_ENV}/lib/python3*/site-packages/nvidia/cu13)
find_path(CUDA_HEADERS nvrtc.h PATHS ENV CUDA_HOME /usr/local/cuda ${pip_folders} PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(test_vendor_headers SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# AMD: the hip device against a stand-in and against ROCm's own libraries, and random problems.
add_library(mock_hip SHARED mock/hip.c)
target_include_directories(mock_hip PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_first_use PRIVATE tilewave_cli_parts)
target_link_libraries(test_hip PRIVATE mock_hip)
target_compile_definitions(test_hip PRIVATE MOCK_HIP_LIBRARY="$<TARGET_FILE:mock_hip>")
add_test(NAME hip_installed COMMAND test_hip installed)
add_test(NAME hiprtc_code COMMAND test_amd_code hiprtc gfx942)
add_test(NAME sweep_sim:gfx942 COMMAND test_sweep --device sim:gfx942 --dtypes f16,bf16,f32,f64,i8 --count 10 --sizes 1)
add_test(NAME sweep_hip COMMAND test_sweep --device hip --dtypes f16,bf16,f32,f64,i8 --count 100)
set_tests_properties(hip_installed hiprtc_code sweep_hip PROPERTIES SKIP_RETURN_CODE 77)

# Every operator, on variations of its schema's examples, which the command's parser reads.
foreach(device sim:sm90 sim:gfx942 cuda)
  add_test(NAME operators_${device} COMMAND test_operators ${device} 3)
  set_tests_properties(operators_${device} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
