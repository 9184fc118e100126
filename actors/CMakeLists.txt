troupe_library(troupe_state
  SOURCES
    state/membership_deadlines.cpp
    state/membership_forming.cpp state/membership_news.cpp state/membership_parts.cpp
    state/membership_regroup.cpp state/membership_staffing.cpp state/membership_status.cpp
    state/mesh_layout.cpp
    state/output_store.cpp state/participant.cpp state/pool.cpp state/pool_gpus.cpp
    state/pool_groups.cpp state/ranking.cpp state/scheduler.cpp state/script_layout.cpp
  LINK troupe_config)

troupe_library(troupe_disk
  SOURCES disk/checkpoint_shelf.cpp disk/run_folder.cpp disk/staged_file.cpp disk/state_folder.cpp
          disk/tensorboard_file.cpp disk/trace_file.cpp
  LINK troupe_config troupe_posix Boost::headers ZLIB::ZLIB)
target_include_directories(troupe_disk SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

troupe_library(troupe_insight
  SOURCES insight/job_diary.cpp insight/prometheus.cpp insight/rank_board.cpp
  LINK troupe_config)

troupe_library(troupe_wire
  SOURCES wire/runtime.cpp wire/tsan_hand_offs.cpp wire/uplink.cpp wire/worker_identity.cpp
  LINK troupe_state troupe_net troupe::caf)
# Its functions look themselves up by address, so none may be inlined into a caller.
set_source_files_properties(wire/tsan_hand_offs.cpp PROPERTIES COMPILE_OPTIONS -O0)

troupe_library(troupe_job
  SOURCES job/event_log.cpp job/file_desk.cpp job/job.cpp job/job_clients.cpp job/job_files.cpp
          job/job_folder.cpp          job/job_workers.cpp job/log_desk.cpp
  LINK troupe_wire troupe_disk troupe_insight troupe_meter troupe_recipe)

# A launched script: its job, and the link to that from each node.
troupe_library(troupe_script
  SOURCES script/runner_link.cpp script/script_job.cpp script/script_job_clients.cpp
          script/script_job_runners.cpp
  LINK troupe_job)

troupe_library(troupe_supervisor
  SOURCES supervisor/supervisor.cpp supervisor/supervisor_groups.cpp supervisor/supervisor_jobs.cpp
          supervisor/supervisor_nodes.cpp supervisor/supervisor_placement.cpp
          supervisor/supervisor_scripts.cpp
          supervisor/supervisor_service.cpp supervisor/supervisor_workers.cpp
          supervisor/metrics_page.cpp
  LINK troupe_script troupe_http)

troupe_library(troupe_actors
  SOURCES agent/agent.cpp agent/agent_service.cpp agent/job_data.cpp agent/node_setup.cpp client.cpp
          agent/agent_checkups.cpp agent/checkups.cpp group_ear.cpp hosting.cpp last_job.cpp
  LINK troupe_supervisor troupe_data troupe_process)

# A user's program as a driver. It includes nothing of CAF or libtorch.
troupe_library(troupe_driver
  SOURCES driver/cluster.cpp driver/job_handle.cpp
  LINK troupe_actors)

# It declares a trainer and communicators, but includes nothing of libtorch.
troupe_library(troupe_worker_actor
  SOURCES worker/compute_thread.cpp worker/file_courier.cpp worker/program_id.cpp
          worker/step_journal.cpp worker/worker.cpp worker/worker_process.cpp
  LINK troupe_wire troupe_process troupe_report ZLIB::ZLIB)

# No tensor passes through these, and CAF's templates take far longer at -O2.
foreach(target troupe_wire troupe_job troupe_script troupe_supervisor troupe_actors
               troupe_worker_actor)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

if(TROUPE_WORKER)
  # A worker group: the driver's half, and the half that runs calls in a worker.
  troupe_library(troupe_group
    SOURCES group/executor.cpp group/future.cpp group/pending_call.cpp group/process_group.cpp
            group/process_world.cpp group/remote_worker.cpp group/roster.cpp
            group/roster_news.cpp group/worker_group.cpp
            graph/graph.cpp graph/graph_run.cpp graph/plan.cpp
    LINK troupe_driver troupe_calls)
  troupe_library(troupe_calls
    SOURCES calls/call_runner.cpp calls/call_server.cpp calls/graph_part.cpp
            calls/joined_world.cpp calls/named_worlds.cpp calls/packing.cpp calls/procedures.cpp
            worker/self_check.cpp worker_main.cpp
    LINK troupe_worker_actor troupe_world troupe_model)

  # What a worker program links.
  add_library(troupe_worker INTERFACE)
  target_link_libraries(troupe_worker INTERFACE troupe_group troupe_apply)
endif()
