troupe_library(troupe_posix SOURCES unique_fd.cpp)

troupe_library(troupe_process
  SOURCES child_process.cpp installation.cpp libtorch_search.cpp process_keeper.cpp spawn.cpp
  LINK troupe_config troupe_posix Threads::Threads ${CMAKE_DL_LIBS})

troupe_library(troupe_net
  SOURCES endpoint.cpp frame_link.cpp gate.cpp gate_link.cpp home.cpp host_probe.cpp
          supervisor_record.cpp tcp.cpp tls.cpp
  LINK troupe_posix Boost::headers OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS})

if(TROUPE_WORKER)
  add_subdirectory(comm)
endif()
