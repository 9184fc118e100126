# The harness for tests with real processes. Linking it also builds the programs.
troupe_library(troupe_test_support
  SOURCES child_process.cpp event_follower.cpp processes.cpp test_cluster.cpp
  LINK troupe_posix nlohmann_json::nlohmann_json Threads::Threads)
target_compile_definitions(troupe_test_support
  PRIVATE TROUPE_PROGRAM="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/troupe")
add_dependencies(troupe_test_support troupe_command)
if(TROUPE_WORKER)
  add_dependencies(troupe_test_support troupe_worker_program)
endif()
