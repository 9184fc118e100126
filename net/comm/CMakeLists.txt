troupe_library(troupe_comm
  SOURCES communicator.cpp factory.cpp fold.cpp memory_handover.cpp shared_board.cpp
          shared_memory.cpp
  LINK troupe_posix troupe::torch)

# At -O2 GCC neither unrolls the tiles nor keeps them in registers.
set_source_files_properties(fold.cpp PROPERTIES COMPILE_OPTIONS -O3)
