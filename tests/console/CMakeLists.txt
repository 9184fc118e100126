if(NOT TROUPE_WORKER)
  return()
endif()

# console_test(NAME FILE [CLASS]): a part that not every machine can run is a test of its own.
function(console_test name file)
  add_test(NAME ${name} COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${file}" ${ARGN})
  set(environment "LAUNCHER=$<TARGET_FILE:troupe_command>" "TEST_WORKER=$<TARGET_FILE:test_worker>"
                  "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch")
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 900 SKIP_REGULAR_EXPRESSION "SKIPPED: " ENVIRONMENT "${environment}")
endfunction()

console_test(console_test test_console.py)
console_test(watch_test test_watch.py)
console_test(metrics_test test_metrics.py Page Plots)
console_test(metrics_test.promtool test_metrics.py Promtool)
console_test(doctor_test test_doctor.py OneMachine)
console_test(doctor_test.network test_doctor.py TwoMachines)
console_test(odd_text_test test_odd_text.py)
