if(NOT TROUPE_WORKER)
  return()
endif()

# The test builds these in outside projects. They are targets here so that clang-tidy sees them, and
# one each, since most have a main.
file(GLOB sources "${PROJECT_SOURCE_DIR}/examples/*/*.cpp" project/*.cpp)
foreach(source IN LISTS sources)
  string(REGEX MATCH "([^/]+/[^/]+)\\.cpp$" ignored "${source}")
  string(MAKE_C_IDENTIFIER "outside_${CMAKE_MATCH_1}" target)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${source}")
  target_link_libraries(${target} PRIVATE troupe::troupe)
endforeach()

# An outside program cannot link a library that was built with a sanitizer.
if(TROUPE_INSTALL AND NOT TROUPE_SANITIZE)
  add_test(NAME package_test COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/isolate.py"
    "${PROJECT_BINARY_DIR}" "${TORCH_ROOT}")
  set_tests_properties(package_test PROPERTIES TIMEOUT 1200 SKIP_RETURN_CODE 77
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")
endif()
