troupe_library(troupe_nccl NOT_SHARED
  SOURCES cuda_stream.cpp nccl_communicator.cpp nccl_handle.cpp nccl_setup.cpp
  LINK troupe::nccl_headers)

# All but libtorch's CUDA half. The tests link this to a simulated GPU, in place of CUDA and NCCL.
troupe_library(troupe_module_entry NOT_SHARED SOURCES module.cpp torch_hooks.cpp
  LINK troupe_nccl troupe::torch)

add_library(troupe_cuda MODULE torch_cuda.cpp)
target_link_libraries(troupe_cuda
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,troupe_module_entry> troupe::torch_cuda)
# libtorch_cuda's own dependencies may be installed later, but every symbol used here must resolve.
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined)
# It keeps its own copy of what it shares with its host, such as the exceptions, whose types match by
# name. So it binds in the same way in a program that exports those and in one that does not.
troupe_symbols(troupe_cuda "${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")

# The same for Python. It names no library: CUDA and NCCL are those that `import torch` has loaded.
add_library(troupe_nccl_module MODULE module.cpp without_torch.cpp)
set_target_properties(troupe_nccl_module PROPERTIES OUTPUT_NAME troupe_nccl)
target_link_libraries(troupe_nccl_module PRIVATE troupe_nccl)
troupe_symbols(troupe_nccl_module "${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")
