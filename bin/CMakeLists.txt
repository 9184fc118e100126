add_executable(troupe_command troupe_main.cpp)
set_target_properties(troupe_command PROPERTIES OUTPUT_NAME troupe)
target_link_libraries(troupe_command PRIVATE troupe_commands)

if(TROUPE_WORKER)
  add_executable(troupe_worker_program worker_main.cpp)
  set_target_properties(troupe_worker_program PROPERTIES OUTPUT_NAME troupe-worker)
  target_link_libraries(troupe_worker_program PRIVATE troupe_worker troupe_builtin_models)
endif()
