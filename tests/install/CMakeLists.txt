# What users of an installed copy depend on. A sanitized build is not what they get.
if(NOT CMAKE_C_FLAGS MATCHES sanitize AND NOT WIN32)
  add_test(NAME test_install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/clients.sh ${PROJECT_BINARY_DIR})
  add_test(NAME test_parent COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/parent.sh)
  add_test(NAME test_abi COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/abi.py $<TARGET_FILE:tilewave>)
  set_tests_properties(test_install test_abi PROPERTIES SKIP_RETURN_CODE 77)

  add_executable(host host.c)
  target_include_directories(host PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(host PRIVATE ${CMAKE_DL_LIBS})
  foreach(event fork unload)
    add_test(NAME test_host_${event} COMMAND host $<TARGET_FILE:tilewave> ${event})
  endforeach()
endif()
