set(variables "TROUPE=$<TARGET_FILE:troupe_command>" "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
if(TARGET simulated_gpu)
  list(APPEND variables "SIMULATED_GPU=$<TARGET_FILE:simulated_gpu>")
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.py)
foreach(test IN LISTS tests)
  string(REGEX MATCH "test_([a-z_]+)\\.py$" ignored "${test}")
  add_test(NAME python_${CMAKE_MATCH_1} COMMAND "${TROUPE_PYTHON}" -B "${test}")
  set_tests_properties(python_${CMAKE_MATCH_1} PROPERTIES TIMEOUT 1200 ENVIRONMENT "${variables}"
    SKIP_REGULAR_EXPRESSION "SKIPPED: ")
endforeach()
set_tests_properties(python_chaos PROPERTIES TIMEOUT 7200)
