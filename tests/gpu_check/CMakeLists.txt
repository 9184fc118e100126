if(NOT TROUPE_WORKER)
  return()
endif()

foreach(program IN ITEMS check_worker group_check)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE troupe::troupe troupe_options troupe::torch)
endforeach()

# The conformance suite is a test of its own.
if(TARGET simulated_gpu)
  add_test(NAME gpu_check_simulated
    COMMAND "${PROJECT_SOURCE_DIR}/bin/gpu-check" run "${PROJECT_BINARY_DIR}" --simulated --epochs 1
            --only libraries,faults,gpt,loop,split,exact,graph,memory,assertion,links,groups)
  set_tests_properties(gpu_check_simulated PROPERTIES TIMEOUT 1200
    ENVIRONMENT "PYTHON=${TROUPE_TEST_PYTHON}")
endif()
