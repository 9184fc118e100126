# Defines troupe::torch, for troupe's own code, and troupe::libtorch, for programs that link troupe.

include(LibtorchTarget)

set(TORCH_ROOT "$ENV{TORCH_ROOT}" CACHE PATH "A libtorch, or the torch folder of a Python environment")
troupe_named_libtorch(TORCH_ROOT)
if(NOT TORCH_ROOT)
  troupe_python_libtorch(TORCH_ROOT)
  # A later run keeps it, whichever Python is active then.
  set_property(CACHE TORCH_ROOT PROPERTY VALUE "${TORCH_ROOT}")
endif()
if(NOT TORCH_ROOT)
  message(FATAL_ERROR "Found no libtorch: run `pip install torch`, or name one in TORCH_ROOT")
endif()
troupe_libtorch_version("${TORCH_ROOT}" troupe_torch_version)
if(troupe_torch_version VERSION_LESS 2.10)
  message(FATAL_ERROR "TORCH_ROOT (\"${TORCH_ROOT}\") holds no libtorch 2.10 or later: name the "
    "folder that has lib/libtorch_cpu.so and include/")
endif()
troupe_add_libtorch("${TORCH_ROOT}" GLOBAL)
if(NOT PROJECT_IS_TOP_LEVEL)
  # So that a later find_package(Torch) in the including project finds the same one.
  set(Torch_DIR "${Torch_DIR}" CACHE PATH "The folder of libtorch's CMake package")
endif()

add_library(troupe::torch INTERFACE IMPORTED)
target_include_directories(troupe::torch INTERFACE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
# Its own copy of fmt shadows the system's headers, and does not match the system's library.
target_compile_definitions(troupe::torch INTERFACE FMT_HEADER_ONLY=1)
target_link_libraries(troupe::torch INTERFACE
  "${TORCH_ROOT}/lib/libtorch_cpu.so" "${TORCH_ROOT}/lib/libc10.so" Threads::Threads)
