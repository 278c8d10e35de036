# What users of an installed copy depend on. A sanitized build is not what they get.
if(NOT CMAKE_C_FLAGS MATCHES sanitize)
  add_test(NAME test_install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/clients.sh ${PROJECT_BINARY_DIR})
  add_test(NAME test_abi COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/abi.py $<TARGET_FILE:tilewave>)
  set_tests_properties(test_install test_abi PROPERTIES SKIP_RETURN_CODE 77)
endif()
