if(NOT TROUPE_WORKER)
  return()
endif()

troupe_test(cluster_test
  SOURCES gate_test.cpp launch_test.cpp network_lab.cpp network_test.cpp slurm_test.cpp
  LINK troupe_toy_cluster troupe_cluster
  OPTIONAL_PARTS network ssh)
target_compile_definitions(cluster_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
