# Defines troupe::torch, the CPU half of the libtorch at TORCH_ROOT.
# find_package(Torch) is not used: with a CUDA build it demands nvcc and links all of CUDA.

set(TORCH_ROOT "$ENV{TORCH_ROOT}" CACHE PATH "A libtorch, or the torch folder of a Python environment")
if(NOT EXISTS "${TORCH_ROOT}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "TORCH_ROOT (\"${TORCH_ROOT}\") has no lib/libtorch_cpu.so")
endif()

add_library(troupe::torch INTERFACE IMPORTED)
target_include_directories(troupe::torch INTERFACE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
# Its own copy of fmt shadows the system's headers, and does not match the system's library.
target_compile_definitions(troupe::torch INTERFACE FMT_HEADER_ONLY=1)
target_link_libraries(troupe::torch INTERFACE
  "${TORCH_ROOT}/lib/libtorch_cpu.so" "${TORCH_ROOT}/lib/libc10.so" Threads::Threads)
