if(NOT TROUPE_WORKER)
  return()
endif()

troupe_test(models_test
  SOURCES cnn_test.cpp gpt_test.cpp init_test.cpp predict_test.cpp
  LINK troupe_test_support troupe_recipe)
target_compile_definitions(models_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_test(NAME pytorch_test
  COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_pytorch.py"
          $<TARGET_FILE:troupe_command>)
set_tests_properties(pytorch_test PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "SKIPPED: ")
