# Compiles through ccache, if it is installed and no other launcher was chosen.

find_program(CCACHE_PROGRAM ccache)
if(EXISTS "${CCACHE_PROGRAM}" AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # The base folder lets checkouts share results. Without the rest, ccache passes over every file
  # that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env
    "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
    "CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime"
    "${CCACHE_PROGRAM}")
endif()
