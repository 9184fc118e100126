# NCCL's control flow has no CUDA call in it, so that tests can link it to a double.
troupe_library(troupe_nccl SOURCES nccl_communicator.cpp nccl_handle.cpp nccl_setup.cpp
  LINK troupe::nccl_headers troupe::torch)

add_library(troupe_cuda MODULE module.cpp)
target_link_libraries(troupe_cuda PRIVATE troupe_nccl troupe::torch_cuda)
# libtorch_cuda's own dependencies may be installed later, but every symbol used here must resolve.
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined)
