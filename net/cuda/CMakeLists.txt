# All but libtorch's CUDA half. The tests link this to a simulated GPU, in place of CUDA and NCCL.
troupe_library(troupe_nccl NOT_SHARED
  SOURCES cuda_stream.cpp module.cpp nccl_communicator.cpp nccl_handle.cpp nccl_setup.cpp
  LINK troupe::nccl_headers troupe::torch)

add_library(troupe_cuda MODULE torch_cuda.cpp)
target_link_libraries(troupe_cuda
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,troupe_nccl> troupe::torch_cuda)
# libtorch_cuda's own dependencies may be installed later, but every symbol used here must resolve.
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined)
# It keeps its own copy of what it shares with its host, such as the exceptions, whose types match by
# name. So it binds in the same way in a program that exports those and in one that does not.
troupe_symbols(troupe_cuda "${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")
