if(NOT TROUPE_WORKER)
  return()
endif()

troupe_test(cluster_test
  SOURCES gate_test.cpp launch_test.cpp network_lab.cpp network_test.cpp slurm_test.cpp
  LINK troupe_toy_cluster troupe_cluster
  OPTIONAL_PARTS network ssh)
target_compile_definitions(cluster_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# libtorch's wheel finds CUDA's libraries beside it.
string(REGEX REPLACE "-packages/torch$" "-packages" around_libtorch "${TORCH_ROOT}")
set(variables "LAUNCHER=$<TARGET_FILE:troupe_command>" "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/launch"
              "IMAGE_FOLDERS=${PROJECT_BINARY_DIR}:${around_libtorch}"
              "KUBERNETES=${PROJECT_SOURCE_DIR}/build/kubernetes/bin")
foreach(name IN ITEMS manifests pods)
  add_test(NAME kubernetes_${name}_test
    COMMAND "${TROUPE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/kubernetes/test_${name}.py")
  set_tests_properties(kubernetes_${name}_test PROPERTIES TIMEOUT 600
    SKIP_REGULAR_EXPRESSION "SKIPPED: " ENVIRONMENT "${variables}")
endforeach()
