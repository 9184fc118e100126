add_library(odd_file_system MODULE odd_file_system.cpp)
target_link_libraries(odd_file_system PRIVATE troupe_options ${CMAKE_DL_LIBS})

set(variables "LAUNCHER=$<TARGET_FILE:troupe_command>" "FAKE_NVML=$<TARGET_FILE:fake_nvml>"
              "ODD_FILE_SYSTEM=$<TARGET_FILE:odd_file_system>")
# The last two need PyTorch, and skip themselves without it.
foreach(name IN ITEMS launch back_ends nodes hosts homes submission pytorch_scripts torchrun)
  add_test(NAME ${name}_test
    COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py")
  set_tests_properties(${name}_test PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "SKIPPED: "
    ENVIRONMENT "${variables}")
endforeach()
