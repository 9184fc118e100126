add_executable(idle_worker idle_worker.cpp)
target_link_libraries(idle_worker PRIVATE troupe_compute_thread)
troupe_wrap_communicator(idle_worker)

add_executable(mock_nodes mock_nodes.cpp)
target_link_libraries(mock_nodes PRIVATE troupe_protocol)
target_compile_options(mock_nodes PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(read_data read_data.cpp)
target_link_libraries(read_data PRIVATE troupe_data nlohmann_json::nlohmann_json)

add_executable(draw_epoch draw_epoch.cpp)
target_link_libraries(draw_epoch PRIVATE troupe_data)

if(TROUPE_WORKER)
  foreach(driver IN ITEMS graph_driver group_driver world_driver)
    add_executable(${driver} ${driver}.cpp)
    target_link_libraries(${driver}
      PRIVATE troupe::troupe troupe_options troupe::torch nlohmann_json::nlohmann_json)
  endforeach()
endif()
