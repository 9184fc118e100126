# How every target of the project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of the work is parsing the same headers and expanding the same templates, so the files of a
# target are compiled together. Their file-local names must differ.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_library(troupe_options INTERFACE)
target_include_directories(troupe_options INTERFACE
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
target_compile_options(troupe_options INTERFACE -Wall -Wextra $<$<BOOL:${TROUPE_WERROR}>:-Werror>
  # Designated initializers leave the other members at their defaults on purpose.
  -Wno-missing-field-initializers)
if(TROUPE_SANITIZE)
  target_compile_options(troupe_options INTERFACE
    -fsanitize=${TROUPE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_link_options(troupe_options INTERFACE -fsanitize=${TROUPE_SANITIZE})
  # Instrumented code sets off false warnings in GCC; the plain build keeps them all.
  target_compile_options(troupe_options INTERFACE -Wno-error -Wno-maybe-uninitialized)
endif()

# troupe_library(NAME SOURCES file... [LINK target...] [NOT_SHARED]): a static library. Those of the
# product also become part of libtroupe.so, unless they say NOT_SHARED.
function(troupe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NOT_SHARED" "" "SOURCES;LINK")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC troupe_options ${arg_LINK})
  if(NOT arg_NOT_SHARED)
    set_property(GLOBAL APPEND PROPERTY TROUPE_LIBRARIES ${name})
  endif()
endfunction()

# troupe_symbols(TARGET FILE): links a shared library with a script that hides symbols.
function(troupe_symbols target file)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${file}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${file}")
endfunction()

# troupe_wrap_communicator(TARGET): lets a test or a benchmark stand in for `make_communicator`.
function(troupe_wrap_communicator target)
  set(symbol _ZN6troupe17make_communicatorERKNS_20communicator_optionsE)
  target_compile_definitions(${target} PRIVATE WRAPPED_SYMBOL="${symbol}")
  target_link_options(${target} PRIVATE "LINKER:--wrap=${symbol}")
endfunction()
