cmake_minimum_required(VERSION 3.25)
project(lander LANGUAGES CXX)

find_package(troupe REQUIRED)

add_executable(lander main.cpp)
target_link_libraries(lander PRIVATE troupe::troupe)
