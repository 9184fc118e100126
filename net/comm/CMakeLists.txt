troupe_library(troupe_comm
  SOURCES communicator.cpp cuda_loader.cpp fold.cpp host_collectives.cpp host_communicator.cpp
          link_check.cpp peer_traffic.cpp shared_block.cpp
          shared_memory_transport.cpp tcp_connector.cpp tcp_link.cpp tcp_transport.cpp tiered.cpp
  LINK troupe_net)

# At -O2 GCC neither unrolls the tiles nor keeps them in registers. With built-ins it makes their
# stores a memcpy through the stack, which takes twice as long.
set_source_files_properties(fold.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-builtin")

# The kernel's tcp.h, which this one needs, clashes with the C library's.
set_source_files_properties(peer_traffic.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set_source_files_properties(cuda_loader.cpp PROPERTIES
  COMPILE_DEFINITIONS "TROUPE_CUDA_LEFT_OUT=\"${troupe_cuda_left_out}\"")
