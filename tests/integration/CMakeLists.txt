if(NOT TROUPE_WORKER)
  return()
endif()

add_executable(test_worker test_worker.cpp ../model/toy_loops.cpp ../model/toy_models.cpp)
target_link_libraries(test_worker PRIVATE troupe_worker troupe_builtin_models)
troupe_wrap_communicator(test_worker)

add_library(faulty_disk MODULE faulty_disk.cpp)
target_link_libraries(faulty_disk PRIVATE troupe_options ${CMAKE_DL_LIBS})

troupe_library(troupe_toy_cluster SOURCES toy_cluster.cpp LINK troupe_test_support)
target_compile_definitions(troupe_toy_cluster PUBLIC TROUPE_TEST_WORKER="$<TARGET_FILE:test_worker>"
  PRIVATE FAULTY_DISK="$<TARGET_FILE:faulty_disk>")
add_dependencies(troupe_toy_cluster test_worker faulty_disk)

troupe_test(job_test
  SOURCES cancel_test.cpp failure_test.cpp main_job_test.cpp own_code_test.cpp evaluation_test.cpp
          regroup_test.cpp weights_test.cpp
  LINK troupe_toy_cluster
  TIMEOUT 1200)
target_compile_definitions(job_test PRIVATE
  TROUPE_BUILT_IN_WORKER="$<TARGET_FILE:troupe_worker_program>"
  TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TROUPE_TEST_PYTHON="${TROUPE_TEST_PYTHON}")

troupe_test(keeping_test
  SOURCES ending_test.cpp memory_test.cpp neighbours_test.cpp
  LINK troupe_toy_cluster
  TIMEOUT 1200)

troupe_test(large_state_test
  SOURCES sharding_test.cpp store_test.cpp
  LINK troupe_toy_cluster troupe_test_s3
  S3_PARTS checkpoints_in_s3
  TIMEOUT 1200)

troupe_test(fault_test
  SOURCES adoption_test.cpp chaos_test.cpp checkpoint_test.cpp formats_test.cpp silence_test.cpp
          split_job_test.cpp tuning_test.cpp
  LINK troupe_toy_cluster
  TIMEOUT 1200)
target_compile_definitions(fault_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
