cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 LANGUAGES CXX)

option(TROUPE_WORKER "Build the worker program, which needs libtorch" ON)
option(TROUPE_TESTS "Build the tests" OFF)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Targets)
include(Dependencies)
if(TROUPE_WORKER)
  include(Libtorch)
endif()

add_subdirectory(config)
add_subdirectory(net)
add_subdirectory(model)
add_subdirectory(actors)
add_subdirectory(bin)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
