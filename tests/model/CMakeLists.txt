if(TROUPE_WORKER)
  # The first file includes libtorch before our forward declarations, which clang-tidy insists on.
  troupe_test(model_test
    SOURCES toy_models.cpp bad_model_test.cpp declared_loop_test.cpp exact_test.cpp kernels_test.cpp recovery_test.cpp
            saved_state_test.cpp sharing_test.cpp training_test.cpp fast_paths_test.cpp read_ahead_test.cpp
            toy_loops.cpp loop_test.cpp loop_step_test.cpp source_test.cpp idioms_test.cpp
            uneven_shares_test.cpp
    LINK troupe_builtin_models troupe_test_processes nlohmann_json::nlohmann_json)
  set_target_properties(model_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(model_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The time goes into libtorch, so optimizing the tests would only slow the build.
  target_compile_options(model_test PRIVATE -O0)
endif()
