# What turns facts into text, and text into words. It needs no cluster, so it has unit tests.
troupe_library(troupe_display
  SOURCES display/diagnosis.cpp display/findings_report.cpp display/layout.cpp
          display/loss_chart.cpp display/narrator.cpp display/progress.cpp display/screen.cpp
          display/status_report.cpp display/watch_frame.cpp shell_words.cpp
  LINK troupe_state troupe_insight nlohmann_json::nlohmann_json "${UTF8PROC_LIBRARY}")

# Starting a cluster on other hosts, by ssh or from Slurm.
troupe_library(troupe_cluster
  SOURCES cluster/addresses.cpp cluster/daemon.cpp cluster/daemon_order.cpp cluster/host_link.cpp
          cluster/launcher.cpp cluster/slurm.cpp cluster/slurm_meeting.cpp
  LINK troupe_display troupe_actors)
target_compile_options(troupe_cluster PRIVATE $<$<CONFIG:Release>:-O1>)

# troupe_embed(FILE NAME): makes NAME.inc, which holds the file's text as a string literal.
function(troupe_embed file name)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endfunction()

# These are files of their own, because the troupe script prints them before anything is built.
troupe_embed(../bin/help.txt help_text)
troupe_embed(../bin/completion.sh completion_script)

# `launch`. Its standby interpreters get their code as an argument, so none has to be installed.
troupe_embed(launch/standby.py standby_source)
troupe_library(troupe_launch
  SOURCES launch/attempt.cpp launch/back_ends.cpp launch/console_output.cpp launch/environment.cpp
          launch/flags.cpp launch/horovod_store.cpp launch/job_plan.cpp launch/line_filter.cpp
          launch/macros.cpp launch/meeting.cpp launch/meeting_file.cpp launch/node_address.cpp
          launch/output_relay.cpp launch/process_family.cpp launch/rendezvous_conf.cpp
          launch/run_logs.cpp launch/runner_plan.cpp
          launch/script_command.cpp launch/script_process.cpp launch/script_runner.cpp
          launch/submission.cpp
  LINK troupe_cluster)
target_compile_options(troupe_launch PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(troupe_launch PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

troupe_library(troupe_commands
  SOURCES commands/agent.cpp commands/apply.cpp commands/control.cpp
          commands/cluster.cpp commands/completion.cpp commands/console.cpp commands/doctor.cpp
          commands/launch.cpp commands/logs.cpp
          commands/run.cpp commands/status.cpp commands/supervisor.cpp commands/table.cpp
          commands/wait.cpp commands/watch.cpp console/cluster_feed.cpp console/command_history.cpp
          console/completion.cpp console/full_screen.cpp console/job_watcher.cpp
          console/line_editor.cpp line_reader.cpp session/command.cpp session/connection.cpp
          session/detach.cpp session/discovery.cpp session/interrupts.cpp session/job_follower.cpp session/python_job.cpp
          session/users_setup.cpp
          session/session.cpp session/slurm_run.cpp
  LINK troupe_launch troupe_recipe CLI11::CLI11 ${troupe_edit_libraries})
target_compile_options(troupe_commands PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(troupe_commands PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(troupe_commands PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

if(TROUPE_WORKER)
  troupe_library(troupe_program SOURCES commands/program.cpp LINK troupe_commands troupe_worker)
endif()
