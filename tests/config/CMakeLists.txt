troupe_test(config_test
  SOURCES cluster_test.cpp dialect_test.cpp job_test.cpp
  LINK troupe_config rapidcheck)
target_compile_definitions(config_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# One translation unit parses Boost.Test's headers once.
set_target_properties(config_test PROPERTIES UNITY_BUILD ON)

find_program(TROUPE_TEST_PYTHON python3 REQUIRED)
add_test(NAME setup_test COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/setup/test_setup.py")
set_tests_properties(setup_test PROPERTIES TIMEOUT 600)
