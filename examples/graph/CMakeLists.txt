cmake_minimum_required(VERSION 3.25)
project(crossed LANGUAGES CXX)

find_package(troupe REQUIRED)

add_executable(crossed main.cpp)
target_link_libraries(crossed PRIVATE troupe::troupe)
