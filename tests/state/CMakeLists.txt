troupe_test(state_test
  SOURCES balance_test.cpp dealing_test.cpp part_collector_test.cpp membership_test.cpp
          output_store_test.cpp pool_test.cpp python_test.cpp
          ranking_test.cpp scheduler_test.cpp script_layout_test.cpp script_run_test.cpp
  LINK troupe_state)

troupe_test(simulation_test
  SOURCES shared_cluster_test.cpp sim_worker.cpp simulation.cpp simulation_faults.cpp
          simulation_test.cpp world_simulation_test.cpp
  LINK troupe_state)
# Thousands of seeds are worth optimizing for.
target_compile_options(simulation_test PRIVATE -O2)
