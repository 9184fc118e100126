if(NOT TROUPE_WORKER)
  return()
endif()

add_executable(comm_rank rank_main.cpp scenarios.cpp world_scenarios.cpp)
target_link_libraries(comm_rank PRIVATE troupe_world troupe_protocol)

troupe_test(comm_lifecycle_test SOURCES exposure_test.cpp lifecycle_test.cpp LINK troupe_tensor)
target_compile_definitions(comm_lifecycle_test
  PRIVATE TROUPE_LIBTORCH_CUDA="${TORCH_ROOT}/lib/libtorch_cuda.so")

troupe_test(comm_link_test SOURCES link_test.cpp LINK troupe_comm)

# Run as it is, the suite tests shared memory.
troupe_test(comm_conformance_test SOURCES conformance_test.cpp process_world.cpp worlds_test.cpp
  LINK troupe_supervisor troupe_test_support)
add_dependencies(comm_conformance_test comm_rank)
set(other_back_ends tcp nccl)

target_compile_definitions(comm_conformance_test
  PRIVATE TROUPE_SIMULATED_GPU="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libsimulated_gpu.so")
if(TARGET troupe_cuda)
  add_dependencies(comm_rank simulated_gpu troupe_cuda)
  add_dependencies(comm_lifecycle_test troupe_cuda)
  list(APPEND other_back_ends nccl-double)
endif()

foreach(back_end IN LISTS other_back_ends)
  add_test(NAME comm_conformance_test_${back_end}
    COMMAND comm_conformance_test --report_level=short -- ${back_end})
  set_tests_properties(comm_conformance_test_${back_end} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()

add_test(NAME comm_conformance_test_tcp_in_clear
  COMMAND comm_conformance_test --report_level=short --run_test=*_are_*,*_travel_*,abort_*
          --run_test=worlds/every_operation_*,a_leaver_* -- tcp)
set_tests_properties(comm_conformance_test_tcp_in_clear PROPERTIES
  TIMEOUT 900 ENVIRONMENT TEST_IN_CLEAR=1)

# Worlds have no tiers.
add_test(NAME comm_conformance_test_tiered
  COMMAND comm_conformance_test --report_level=short --run_test=!worlds -- tiered)
set_tests_properties(comm_conformance_test_tiered PROPERTIES TIMEOUT 900)
