troupe_library(troupe_reader_checks NOT_SHARED
  SOURCES reader_checks.cpp reader_seeds.cpp
  LINK troupe_data troupe_safetensors troupe_shelf)

troupe_test(data_test
  SOURCES damage_test.cpp data_set_test.cpp decoded_file_test.cpp mapping_test.cpp npy_test.cpp
          safetensors_test.cpp sample_order_test.cpp sequence_test.cpp table_errors_test.cpp
          table_features_test.cpp table_labels_test.cpp table_test.cpp
  LINK troupe_reader_checks)

# Only bin/fuzz links this, but every build compiles it.
add_library(fuzz_entry OBJECT fuzz_entry.cpp)
target_link_libraries(fuzz_entry PUBLIC troupe_reader_checks)
if(TROUPE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_reader)
  target_link_libraries(fuzz_reader PRIVATE fuzz_entry)
  target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
endif()
