troupe_library(troupe_base
  SOURCES child_process.cpp encoding.cpp file_bytes.cpp home.cpp host_probe.cpp installation.cpp
          libtorch_search.cpp memory.cpp process_keeper.cpp run_program.cpp small_files.cpp
          staged_file.cpp step_meter.cpp text.cpp text_file.cpp unique_fd.cpp
  LINK Threads::Threads "${UTF8PROC_LIBRARY}" ${CMAKE_DL_LIBS})
target_include_directories(troupe_base SYSTEM PRIVATE "${RAPIDJSON_INCLUDE_DIR}")
