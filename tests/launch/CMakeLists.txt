# test_pytorch_scripts.py needs PyTorch, and skips itself without it.
foreach(name IN ITEMS launch back_ends nodes hosts submission pytorch_scripts)
  add_test(NAME ${name}_test
    COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(${name}_test PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "SKIPPED: "
    ENVIRONMENT "LAUNCHER=$<TARGET_FILE:troupe_command>;FAKE_NVML=$<TARGET_FILE:fake_nvml>")
endforeach()
