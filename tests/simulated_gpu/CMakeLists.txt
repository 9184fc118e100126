# The double is written against NCCL's own header, so all of this is left out with the CUDA module.
if(NOT TARGET troupe_cuda)
  return()
endif()

# Whole jobs run on it, so it is optimized although tests are not.
add_compile_options(-O1)

troupe_library(simulated_card NOT_SHARED SOURCES block_cache.cpp card.cpp stream.cpp
  LINK Threads::Threads)

# The product's CUDA module, with the simulation in place of CUDA, NCCL and libtorch's CUDA half.
add_library(simulated_gpu SHARED cuda_runtime.cpp nccl_double.cpp nccl_peers.cpp torch_device.cpp
  torch_operators.cpp torch_quirks.cpp torch_tensors.cpp)
target_link_libraries(simulated_gpu
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,troupe_module_entry> simulated_card troupe_comm
  INTERFACE troupe::nccl_headers)
target_link_options(simulated_gpu PRIVATE LINKER:--no-undefined)
troupe_symbols(simulated_gpu "${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")
