troupe_library(troupe_data
  SOURCES data/array_writer.cpp data/byte_reader.cpp data/data_set.cpp data/decoded_file.cpp
          data/idx.cpp data/mapped_array.cpp data/sample_order.cpp
  LINK troupe_config troupe_posix ZLIB::ZLIB)
