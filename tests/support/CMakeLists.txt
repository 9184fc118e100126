troupe_library(troupe_test_processes SOURCES child_process.cpp processes.cpp
  LINK troupe_base Threads::Threads)

troupe_library(troupe_test_s3 SOURCES s3_server.cpp LINK troupe_test_processes)
target_compile_definitions(troupe_test_s3
  PRIVATE S3_SERVER_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/s3_server.sh")

# The harness for tests that run troupe. Linking it also builds the programs.
troupe_library(troupe_test_support SOURCES event_follower.cpp test_cluster.cpp
  LINK troupe_test_processes nlohmann_json::nlohmann_json)
target_compile_definitions(troupe_test_support
  PRIVATE TROUPE_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/troupe")
add_dependencies(troupe_test_support troupe_command)
if(TROUPE_WORKER)
  add_dependencies(troupe_test_support troupe_worker_program)
endif()
