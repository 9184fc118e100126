include(Cuda)

troupe_library(troupe_comm
  SOURCES blocking_collectives.cpp communicator.cpp cuda_loader.cpp exposed_storage.cpp factory.cpp
          fold.cpp gloo.cpp gloo_channels.cpp gloo_collectives.cpp gloo_mesh.cpp host_operation.cpp
          link_check.cpp memory_handover.cpp shared_board.cpp shared_memory.cpp shared_rings.cpp
          tiered.cpp
  LINK troupe_process troupe::torch ${CMAKE_DL_LIBS})

# At -O2 GCC neither unrolls the tiles nor keeps them in registers. With built-ins it makes their
# stores a memcpy through the stack, which takes twice as long.
set_source_files_properties(fold.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-builtin")

set_source_files_properties(cuda_loader.cpp PROPERTIES
  COMPILE_DEFINITIONS "TROUPE_CUDA_LEFT_OUT=\"${troupe_cuda_left_out}\"")

# See gloo_declarations.hpp.
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT "stand-ins/gloo/${header}.h"
    CONTENT "#include \"net/comm/gloo_declarations.hpp\"\n")
endforeach()
target_include_directories(troupe_comm PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/stand-ins")
target_compile_definitions(troupe_comm PRIVATE USE_C10D_GLOO)

if(NOT troupe_cuda_left_out)
  add_subdirectory(../cuda "${PROJECT_BINARY_DIR}/net/cuda")
endif()
