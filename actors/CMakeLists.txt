troupe_library(troupe_state
  SOURCES state/membership_checkpoints.cpp state/membership_slices.cpp state/part_collector.cpp
          state/membership_deadlines.cpp state/membership_forming.cpp state/membership_news.cpp
          state/membership_parts.cpp state/membership_regroup.cpp state/membership_staffing.cpp
          state/membership_status.cpp state/mesh_layout.cpp state/output_store.cpp
          state/participant.cpp state/python_agreement.cpp
          state/pool.cpp state/pool_gpus.cpp state/pool_groups.cpp
          state/ranking.cpp state/scheduler.cpp state/script_layout.cpp
          state/script_run.cpp state/script_run_commands.cpp state/script_run_runners.cpp
          state/world_coordinator.cpp
  LINK troupe_config troupe_dealing troupe_net)

# Checkpoints that workers write and read by themselves.
troupe_library(troupe_shelf
  SOURCES shelf/checkpoint_shelf.cpp shelf/shelved_pieces.cpp
  LINK troupe_store troupe_safetensors)

troupe_library(troupe_disk
  SOURCES disk/checkpoint_store.cpp disk/run_folder.cpp disk/state_folder.cpp
          disk/tensorboard_file.cpp disk/trace_file.cpp
  LINK troupe_recipe Boost::headers ZLIB::ZLIB)
target_include_directories(troupe_disk SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

troupe_library(troupe_insight
  SOURCES insight/history_recorder.cpp insight/prometheus.cpp insight/rank_monitor.cpp
  LINK troupe_config)

troupe_library(troupe_protocol
  SOURCES protocol/coordinator_client.cpp protocol/runtime.cpp protocol/uplink.cpp
          protocol/worker_identity.cpp
  LINK troupe_state troupe_net troupe::caf)

troupe_library(troupe_job
  SOURCES job/event_log.cpp job/file_server.cpp job/job.cpp job/job_clients.cpp job/job_files.cpp
          job/job_folder.cpp job/job_loading.cpp job/job_python.cpp job/job_workers.cpp job/log_feed.cpp
  LINK troupe_protocol troupe_disk troupe_shelf troupe_insight troupe_base troupe_recipe)

# A launched script: its job, and the link to that from each node.
troupe_library(troupe_script
  SOURCES script/runner_link.cpp script/script_job.cpp
  LINK troupe_job)

troupe_library(troupe_supervisor
  SOURCES supervisor/metrics_page.cpp supervisor/supervisor.cpp supervisor/supervisor_groups.cpp
          supervisor/supervisor_jobs.cpp supervisor/supervisor_nodes.cpp
          supervisor/supervisor_placement.cpp supervisor/supervisor_scripts.cpp
          supervisor/supervisor_service.cpp supervisor/supervisor_workers.cpp supervisor/world_coordinator_actor.cpp
  LINK troupe_script troupe_http)

troupe_library(troupe_actors
  SOURCES agent/agent.cpp agent/agent_checkups.cpp agent/agent_service.cpp agent/checkups.cpp
          agent/job_data.cpp agent/node_setup.cpp agent/standby.cpp client/client.cpp
          client/group_listener.cpp
          client/last_job.cpp
  LINK troupe_supervisor troupe_data)

# A user's program as a driver. It includes nothing of CAF or libtorch.
troupe_library(troupe_driver
  SOURCES driver/cluster.cpp driver/job_handle.cpp
  LINK troupe_actors)

troupe_library(troupe_worker_actor
  SOURCES worker/checkpoint_fetcher.cpp worker/part_sender.cpp worker/program_id.cpp
          worker/step_journal.cpp worker/worker.cpp
          worker/worker_host.cpp
  LINK troupe_protocol troupe_comm troupe_report troupe_shelf ZLIB::ZLIB)

# It declares a trainer, but links nothing of libtorch.
troupe_library(troupe_compute_thread
  SOURCES worker/compute_thread.cpp worker/evaluation_plan.cpp worker/save_poll.cpp
          worker/worker_process.cpp
  LINK troupe_exchange troupe_worker_actor)

# The worker of a Python job, all but its binding.
troupe_library(troupe_python_worker NOT_SHARED
  SOURCES python/python_compute.cpp python/python_peers.cpp
  LINK troupe_worker_actor troupe_exchange)

# No tensor passes through these, and CAF's templates take far longer at -O2.
foreach(target troupe_protocol troupe_job troupe_script troupe_supervisor troupe_actors
               troupe_worker_actor)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

if(TROUPE_WORKER)
  # A worker group: the driver's half, and the half that runs calls in a worker.
  troupe_library(troupe_group
    SOURCES graphs/graph.cpp graphs/graph_run.cpp graphs/plan.cpp groups/executor.cpp
            groups/future.cpp groups/pending_call.cpp groups/process_group.cpp
            groups/remote_worker.cpp groups/report_desk.cpp groups/roster.cpp
            groups/roster_news.cpp groups/worker_group.cpp
    LINK troupe_driver troupe_calls)
  troupe_library(troupe_calls
    SOURCES calls/call_runner.cpp calls/call_server.cpp calls/graph_part.cpp calls/process_group_member.cpp
            calls/named_worlds.cpp calls/packing.cpp calls/procedures.cpp calls/report_line.cpp
            program/self_check.cpp program/worker_main.cpp
    LINK troupe_compute_thread troupe_world troupe_model)

  # What a worker program links.
  add_library(troupe_worker INTERFACE)
  target_link_libraries(troupe_worker INTERFACE troupe_group troupe_apply)
endif()
