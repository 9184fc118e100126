if(NOT TROUPE_WORKER)
  return()
endif()

add_executable(group_worker group_worker.cpp tensor_calls.cpp)
target_link_libraries(group_worker PRIVATE troupe::troupe troupe_options troupe::torch)

troupe_test(group_test
  SOURCES call_test.cpp cancel_test.cpp executor_test.cpp lifecycle_test.cpp packing_test.cpp
          placement_test.cpp process_group_test.cpp report_test.cpp
          graph_test.cpp split_test.cpp world_test.cpp
  LINK troupe::troupe troupe_test_support troupe::torch)
target_compile_definitions(group_test PRIVATE TROUPE_GROUP_WORKER="$<TARGET_FILE:group_worker>")
add_dependencies(group_test group_worker)
