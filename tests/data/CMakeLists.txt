troupe_test(data_test
  SOURCES data_set_test.cpp decoded_file_test.cpp mapping_test.cpp npy_test.cpp
          sample_order_test.cpp sequence_test.cpp table_errors_test.cpp table_labels_test.cpp
          table_test.cpp
  LINK troupe_data)
