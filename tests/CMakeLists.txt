find_package(Boost 1.81 REQUIRED COMPONENTS unit_test_framework)
find_package(rapidcheck REQUIRED)

# The time goes into the product, so optimizing the tests would only slow the build.
add_compile_options(-O0)
# A fixture may be local to its file, which a unity build takes for a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

troupe_library(troupe_test_main SOURCES support/main.cpp LINK Boost::unit_test_framework)

# troupe_test(NAME SOURCES file... [LINK target...] [TIMEOUT seconds] [OPTIONAL_PARTS suite...]
# [S3_PARTS suite...]): a Boost.Test program. A part that not every machine can run is a test of its
# own, NAME.suite, so that CTest can show it as skipped. One that starts an `s3_server` is such a
# part, and runs in a network namespace.
function(troupe_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "SOURCES;LINK;OPTIONAL_PARTS;S3_PARTS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE troupe_test_main ${arg_LINK})
  set(rest "")
  foreach(part ${arg_OPTIONAL_PARTS} ${arg_S3_PARTS})
    set(command $<TARGET_FILE:${name}>)
    if(part IN_LIST arg_S3_PARTS)
      list(PREPEND command "${PROJECT_SOURCE_DIR}/tests/support/with_s3.sh")
    endif()
    add_test(NAME ${name}.${part} COMMAND ${command} --report_level=short --run_test=${part})
    set_tests_properties(${name}.${part} PROPERTIES
      TIMEOUT ${arg_TIMEOUT} SKIP_REGULAR_EXPRESSION "SKIPPED: ")
    list(APPEND rest --run_test=!${part})
  endforeach()
  add_test(NAME ${name} COMMAND ${name} --report_level=short ${rest})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT})
endfunction()

add_subdirectory(support)
add_subdirectory(base)
add_subdirectory(config)
add_subdirectory(net)
add_subdirectory(store)
add_subdirectory(simulated_gpu)
add_subdirectory(comm)
add_subdirectory(data)
add_subdirectory(model)
add_subdirectory(state)
add_subdirectory(commands)
add_subdirectory(models)
add_subdirectory(integration)
add_subdirectory(groups)
add_subdirectory(gpu)
add_subdirectory(gpu_check)
add_subdirectory(launch)
add_subdirectory(console)
add_subdirectory(cluster)
add_subdirectory(package)
if(TARGET troupe_python)
  add_subdirectory(python)
endif()
if(TARGET idle_worker AND TROUPE_WORKER)
  add_subdirectory(tree)
endif()

# Its functions look themselves up by address, so none may be inlined into a caller.
target_sources(troupe_protocol PRIVATE support/tsan_hand_offs.cpp)
set_source_files_properties(support/tsan_hand_offs.cpp TARGET_DIRECTORY troupe_protocol
  PROPERTIES COMPILE_OPTIONS -O0)
