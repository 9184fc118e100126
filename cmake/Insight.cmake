# What measures a job and reports on it.

troupe_library(troupe_meter SOURCES net/step_meter.cpp)
troupe_library(troupe_http SOURCES net/http_server.cpp LINK troupe_net)
target_compile_options(troupe_http PRIVATE $<$<CONFIG:Release>:-O1>)
troupe_library(troupe_insight
  SOURCES actors/insight/job_diary.cpp actors/insight/prometheus.cpp actors/insight/rank_board.cpp
  LINK troupe_config)

target_sources(troupe_disk PRIVATE actors/disk/tensorboard_file.cpp)
target_include_directories(troupe_disk SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")
target_link_libraries(troupe_disk PUBLIC Boost::headers)
target_link_libraries(troupe_job PUBLIC troupe_insight)
target_sources(troupe_supervisor PRIVATE actors/supervisor/metrics_page.cpp)
target_link_libraries(troupe_supervisor PUBLIC troupe_http)
target_sources(troupe_actors PRIVATE actors/agent/agent_checkups.cpp actors/agent/checkups.cpp)
target_link_libraries(troupe_worker_actor PUBLIC troupe_report)
if(TROUPE_WORKER)
  target_sources(troupe_calls PRIVATE actors/worker/self_check.cpp)
endif()
