# Finds what the CUDA module needs. It compiles no kernels, so it needs no nvcc.
#
# Defines troupe::nccl_headers and troupe::torch_cuda, or else sets troupe_cuda_left_out to the
# cause and its cure. Nothing is cached: libraries may be installed between two runs.

set(TROUPE_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO (if it can be built), ON or OFF")
set_property(CACHE TROUPE_CUDA PROPERTY STRINGS AUTO ON OFF)

function(troupe_find_cuda problem)
  if(NOT TROUPE_CUDA)
    set(${problem} "TROUPE_CUDA is OFF: set it to AUTO" PARENT_SCOPE)
    return()
  endif()
  if(NOT EXISTS "${TORCH_ROOT}/lib/libtorch_cuda.so")
    set(${problem} "libtorch is a CPU-only build: point TORCH_ROOT at a CUDA build" PARENT_SCOPE)
    return()
  endif()

  # Two CUDA runtimes or two NCCLs in one process would not know of each other, so libtorch's own
  # come first: those inside it, then those of the wheels beside it, and only then the toolkit's.
  file(STRINGS "${TORCH_ROOT}/lib/libc10_cuda.so" runtime_name
    REGEX "^libcudart.*\\.so\\.[0-9]+$" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+$" major "${runtime_name}")
  cmake_path(SET wheels NORMALIZE "${TORCH_ROOT}/../nvidia")
  set(roots "${TORCH_ROOT}" "${wheels}/cu${major}" "${wheels}/cuda_runtime" "${wheels}/cuda_nvcc"
    "${wheels}/cuda_cccl" "${wheels}/nccl" ${NCCL_ROOT} $ENV{NCCL_ROOT} ${CUDAToolkit_ROOT}
    $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
  # pip puts the wheels that only a build needs elsewhere.
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
    list(APPEND roots "${prefix}/nvidia/cu${major}" "${prefix}/nvidia/cuda_nvcc" "${prefix}/nvidia/cuda_cccl")
  endforeach()
  find_program(nvcc nvcc NO_CACHE)
  if(nvcc)
    file(REAL_PATH "${nvcc}" nvcc)
    cmake_path(SET toolkit NORMALIZE "${nvcc}/../..")
    list(APPEND roots "${toolkit}")
  endif()
  list(APPEND roots "/usr/local/cuda-${major}" /usr/local/cuda /opt/cuda)

  find_library(runtime NAMES ${runtime_name} HINTS ${roots} PATH_SUFFIXES lib lib64 NO_CACHE)
  find_library(nccl NAMES libnccl.so.2 HINTS ${roots} PATH_SUFFIXES lib lib64 NO_CACHE)
  find_path(nccl_include nccl.h HINTS ${roots} PATH_SUFFIXES include NO_CACHE)
  # The runtime's wheel has its headers, but not the crt/ and nv/ ones that they include.
  find_path(runtime_include cuda_runtime_api.h HINTS ${roots} PATH_SUFFIXES include NO_CACHE)
  find_path(crt_include crt/host_defines.h HINTS ${roots} PATH_SUFFIXES include NO_CACHE)
  find_path(cccl_include nv/target HINTS ${roots} PATH_SUFFIXES include include/cccl NO_CACHE)

  set(runtime_major "")
  if(runtime_include)
    file(STRINGS "${runtime_include}/cuda_runtime_api.h" line REGEX "^#define CUDART_VERSION ")
    string(REGEX REPLACE "^[^0-9]*([0-9]+)[0-9][0-9][0-9].*" "\\1" runtime_major "${line}")
  endif()
  if(NOT runtime OR NOT crt_include OR NOT cccl_include OR NOT runtime_major STREQUAL major)
    set(${problem} "the CUDA ${major} toolkit was not found: install it, or name it in CUDA_HOME,"
      PARENT_SCOPE)
    return()
  endif()

  set(nccl_version "")
  if(nccl AND nccl_include)
    file(STRINGS "${nccl_include}/nccl.h" lines REGEX "^#define NCCL_(MAJOR|MINOR) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers "." nccl_version)
  endif()
  if(nccl_version VERSION_LESS 2.27)
    set(${problem} "NCCL 2.27 or later was not found: install it, or name it in NCCL_ROOT,"
      PARENT_SCOPE)
    return()
  endif()

  add_library(troupe::nccl_headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(troupe::nccl_headers INTERFACE
    "${nccl_include}" "${runtime_include}" "${crt_include}" "${cccl_include}")
  add_library(troupe::torch_cuda INTERFACE IMPORTED GLOBAL)
  target_link_libraries(troupe::torch_cuda INTERFACE "${TORCH_ROOT}/lib/libtorch_cuda.so"
    "${TORCH_ROOT}/lib/libc10_cuda.so" "${runtime}" "${nccl}")
  # Loading libtorch_cuda is what registers the CUDA kernels.
  target_link_options(troupe::torch_cuda INTERFACE LINKER:--no-as-needed)
  message(STATUS "CUDA module: CUDA ${major} (${runtime}), NCCL ${nccl_version} (${nccl})")
  set(${problem} "" PARENT_SCOPE)
endfunction()

troupe_find_cuda(troupe_cuda_left_out)
if(troupe_cuda_left_out)
  if(TROUPE_CUDA AND NOT TROUPE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA module cannot be built, because ${troupe_cuda_left_out} and build again")
  endif()
  message(STATUS "CUDA module: left out, because ${troupe_cuda_left_out} and build again")
endif()
