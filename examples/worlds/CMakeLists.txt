cmake_minimum_required(VERSION 3.25)
project(leader LANGUAGES CXX)

find_package(troupe REQUIRED)

add_executable(leader main.cpp)
target_link_libraries(leader PRIVATE troupe::troupe)
