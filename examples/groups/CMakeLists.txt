cmake_minimum_required(VERSION 3.25)
project(estimate LANGUAGES CXX)

find_package(troupe REQUIRED)

add_executable(estimate main.cpp)
target_link_libraries(estimate PRIVATE troupe::troupe)
