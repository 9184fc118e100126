troupe_library(troupe_posix SOURCES unique_fd.cpp)

if(TROUPE_WORKER)
  add_subdirectory(comm)
endif()
