# Libraries from the system, each with the oldest version that works.

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL 3.0 REQUIRED)
find_package(ZLIB REQUIRED)
# A project that includes this one may have brought its own of these.
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 REQUIRED)
endif()
if(NOT TARGET CLI11::CLI11)
  find_package(CLI11 2.1 REQUIRED)
endif()
if(NOT TARGET fmt::fmt)
  find_package(fmt 9 REQUIRED)
endif()
target_link_libraries(troupe_options INTERFACE fmt::fmt)
find_library(INIH_LIBRARY inih REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)
# An installation's search path serves only the libraries that a binary names itself, so it names
# those that libedit needs, too.
set(troupe_edit_libraries "${EDIT_LIBRARY}")
foreach(name tinfo bsd md)
  find_library(${name}_FOR_EDIT ${name})
  if(${name}_FOR_EDIT)
    list(APPEND troupe_edit_libraries "-Wl,--push-state,--no-as-needed,${${name}_FOR_EDIT},--pop-state")
  endif()
endforeach()
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

# CAF 0.17 ships no CMake package.
find_path(CAF_INCLUDE_DIR caf/io/middleman.hpp REQUIRED)
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_library(CAF_IO_LIBRARY caf_io REQUIRED)
add_library(troupe::caf INTERFACE IMPORTED)
target_include_directories(troupe::caf INTERFACE "${CAF_INCLUDE_DIR}")
target_link_libraries(troupe::caf INTERFACE "${CAF_IO_LIBRARY}" "${CAF_CORE_LIBRARY}" Threads::Threads)
