if(NOT TARGET simulated_gpu)
  add_test(NAME gpu_test COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: the GPU path needs the CUDA module")
  set_tests_properties(gpu_test PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: ")
  return()
endif()

# The first file includes libtorch before our forward declarations, which clang-tidy insists on.
troupe_test(gpu_test
  SOURCES ../model/toy_loops.cpp ../model/toy_models.cpp device_test.cpp link_check_test.cpp nccl_test.cpp
          training_test.cpp
  LINK simulated_gpu troupe_builtin_models troupe_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(gpu_test PRIVATE TROUPE_SIMULATED_GPU="$<TARGET_FILE:simulated_gpu>")

troupe_test(gpu_cluster_test SOURCES cluster_test.cpp LINK troupe_toy_cluster)
target_compile_definitions(gpu_cluster_test PRIVATE
  TROUPE_SIMULATED_GPU="$<TARGET_FILE:simulated_gpu>" TROUPE_CHECK_WORKER="$<TARGET_FILE:check_worker>"
  FAKE_NVML_FOLDER="$<TARGET_FILE_DIR:fake_nvml>")
add_dependencies(gpu_cluster_test check_worker fake_nvml simulated_gpu)

add_test(NAME gpu_python_test COMMAND "${TROUPE_TEST_PYTHON}" -B
  "${CMAKE_CURRENT_SOURCE_DIR}/test_in_python.py" $<TARGET_FILE:simulated_gpu>)
set_tests_properties(gpu_python_test PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "SKIPPED: ")
