find_package(Boost 1.81 REQUIRED COMPONENTS unit_test_framework)
find_package(rapidcheck REQUIRED)

# The time goes into the product, so optimizing the tests would only slow the build.
add_compile_options(-O0)

troupe_library(troupe_test_main SOURCES support/main.cpp LINK Boost::unit_test_framework)

# troupe_test(NAME SOURCES file... [LINK target...] [TIMEOUT seconds]): a Boost.Test program.
function(troupe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "SOURCES;LINK")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE troupe_test_main ${arg_LINK})
  add_test(NAME ${name} COMMAND ${name} --report_level=short)
  set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT})
endfunction()

add_subdirectory(support)
add_subdirectory(config)
add_subdirectory(net)
add_subdirectory(comm)
add_subdirectory(model)
add_subdirectory(state)
add_subdirectory(commands)
add_subdirectory(integration)
