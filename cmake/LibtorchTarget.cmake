# What the build and the installed CMake package both know of libtorch.

# troupe_libtorch_version(ROOT RESULT): as 2.11.0, or empty if ROOT is no libtorch.
function(troupe_libtorch_version root result)
  set(${result} "" PARENT_SCOPE)
  foreach(header torch/csrc/api/include/torch/version.h torch/headeronly/version.h)
    if(EXISTS "${root}/lib/libtorch_cpu.so" AND EXISTS "${root}/include/${header}")
      file(STRINGS "${root}/include/${header}" lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
      string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
      string(REPLACE ";" "." version "${numbers}")
      if(version)
        set(${result} "${version}" PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()

# troupe_named_libtorch(RESULT): the one that the project has found or the user has named, if any.
function(troupe_named_libtorch result)
  if(TORCH_INSTALL_PREFIX)
    set(root "${TORCH_INSTALL_PREFIX}")
  elseif(TORCH_ROOT)
    set(root "${TORCH_ROOT}")
  elseif(NOT "$ENV{TORCH_ROOT}" STREQUAL "")
    set(root "$ENV{TORCH_ROOT}")
  elseif(Torch_DIR)
    set(root "${Torch_DIR}/../../..")
  else()
    set(root "")
    string(REPLACE ":" ";" from_environment "$ENV{CMAKE_PREFIX_PATH}")
    foreach(prefix IN LISTS CMAKE_PREFIX_PATH from_environment)
      # torch.utils.cmake_prefix_path is the share/cmake of a libtorch.
      foreach(candidate "${prefix}" "${prefix}/../..")
        if(NOT root AND EXISTS "${candidate}/lib/libtorch_cpu.so")
          set(root "${candidate}")
        endif()
      endforeach()
    endforeach()
  endif()
  if(root)
    get_filename_component(root "${root}" ABSOLUTE BASE_DIR "${CMAKE_BINARY_DIR}")
  endif()
  set(${result} "${root}" PARENT_SCOPE)
endfunction()

# troupe_python_libtorch(RESULT): that of the Python on PATH, if any. Importing it takes seconds.
function(troupe_python_libtorch result)
  foreach(python python3 python)
    execute_process(COMMAND ${python} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      WORKING_DIRECTORY / TIMEOUT 20 RESULT_VARIABLE status OUTPUT_VARIABLE root ERROR_QUIET
      OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(status MATCHES "^[0-9]+$")
      break()
    endif()
  endforeach()
  set(${result} "${root}" PARENT_SCOPE)
endfunction()

# troupe_add_libtorch(ROOT): defines troupe::libtorch, the CPU half of that libtorch.
# find_package(Torch) is not used: with a CUDA build it demands nvcc and links all of CUDA.
function(troupe_add_libtorch root)
  set(libraries "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
  add_library(troupe::libtorch INTERFACE IMPORTED ${ARGN})
  target_include_directories(troupe::libtorch INTERFACE
    "${root}/include" "${root}/include/torch/csrc/api/include")
  target_link_libraries(troupe::libtorch INTERFACE ${libraries} Threads::Threads)
  # A program that uses nothing of them must still name them: only it knows where they are.
  list(JOIN libraries "\" \"" quoted)
  target_link_options(troupe::libtorch INTERFACE
    "SHELL:-Wl,--push-state,--no-as-needed \"${quoted}\" -Wl,--pop-state")
  # So that a later find_package(Torch) finds the same one.
  if(NOT Torch_DIR AND EXISTS "${root}/share/cmake/Torch")
    set(Torch_DIR "${root}/share/cmake/Torch" PARENT_SCOPE)
  endif()
endfunction()
