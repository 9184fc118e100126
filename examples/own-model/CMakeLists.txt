cmake_minimum_required(VERSION 3.25)
project(spirals LANGUAGES CXX)

find_package(troupe REQUIRED)

add_executable(spirals main.cpp)
target_link_libraries(spirals PRIVATE troupe::troupe)
