set(free_of_libtorch troupe_comm troupe_exchange troupe_worker_actor troupe_compute_thread
  troupe_python_worker)
if(TARGET troupe_nccl)
  list(APPEND free_of_libtorch troupe_nccl)
endif()
list(TRANSFORM free_of_libtorch REPLACE ".+" "$<TARGET_FILE:\\0>")
list(JOIN free_of_libtorch ":" free_of_libtorch)

add_test(NAME tree_test COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_tree.py")
set_tests_properties(tree_test PROPERTIES ENVIRONMENT
  "CORE=${free_of_libtorch};CORE_PROGRAM=$<TARGET_FILE:idle_worker>;WITH_LIBTORCH=$<TARGET_FILE:troupe_tensor>")
