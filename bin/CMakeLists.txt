# What turns facts into text, and text into words. It needs no cluster, so it has unit tests.
troupe_library(troupe_display
  SOURCES display/layout.cpp display/narrator.cpp display/progress.cpp display/screen.cpp
          display/status_report.cpp shell_words.cpp
  LINK troupe_state nlohmann_json::nlohmann_json)

# Starting a cluster on other hosts, by ssh or from Slurm.
troupe_library(troupe_cluster
  SOURCES cluster/addresses.cpp cluster/daemon.cpp cluster/daemon_order.cpp cluster/host_link.cpp
          cluster/launcher.cpp cluster/slurm.cpp cluster/slurm_meeting.cpp cluster/small_files.cpp
  LINK troupe_display troupe_actors)
target_compile_options(troupe_cluster PRIVATE $<$<CONFIG:Release>:-O1>)

# The overview is a file of its own, because the troupe script prints it before anything is built.
file(READ help.txt help_text)
file(CONFIGURE OUTPUT help_text.inc CONTENT "R\"help(@help_text@)help\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS help.txt)

# `launch`. Its standby interpreters get their code as an argument, so none has to be installed.
file(READ launch/standby.py standby_source)
file(CONFIGURE OUTPUT standby_source.inc CONTENT "R\"python(@standby_source@)python\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS launch/standby.py)
troupe_library(troupe_launch
  SOURCES launch/attempt.cpp launch/back_ends.cpp launch/console_output.cpp launch/environment.cpp
          launch/flags.cpp launch/horovod_store.cpp launch/job_plan.cpp launch/meeting.cpp
          launch/output_relay.cpp launch/run_logs.cpp launch/runner_plan.cpp
          launch/script_command.cpp launch/script_process.cpp launch/script_runner.cpp
          launch/submission.cpp
  LINK troupe_cluster)
target_compile_options(troupe_launch PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(troupe_launch PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

troupe_library(troupe_commands
  SOURCES command.cpp connection.cpp detach.cpp discovery.cpp interrupts.cpp
          job_follower.cpp line_reader.cpp perform.cpp session.cpp slurm_run.cpp
          commands/agent.cpp commands/apply.cpp commands/cancel.cpp commands/checkpoint.cpp
          commands/cluster.cpp commands/console.cpp commands/launch.cpp commands/logs.cpp
          commands/resize.cpp commands/run.cpp commands/status.cpp commands/supervisor.cpp
          commands/table.cpp commands/wait.cpp
  LINK troupe_launch troupe_recipe CLI11::CLI11)
target_include_directories(troupe_commands PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(troupe_commands PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

add_executable(troupe_command troupe_main.cpp)
set_target_properties(troupe_command PROPERTIES OUTPUT_NAME troupe)
target_link_libraries(troupe_command PRIVATE troupe_commands)

if(TROUPE_WORKER)
  troupe_library(troupe_program SOURCES program.cpp LINK troupe_commands troupe_worker)

  add_executable(troupe_worker_program worker_main.cpp)
  set_target_properties(troupe_worker_program PROPERTIES OUTPUT_NAME troupe-worker)
  target_link_libraries(troupe_worker_program PRIVATE troupe_worker troupe_builtin_models)
endif()
