troupe_library(troupe_posix SOURCES file_bytes.cpp memory.cpp peer_traffic.cpp unique_fd.cpp)

troupe_library(troupe_meter SOURCES step_meter.cpp)

troupe_library(troupe_process
  SOURCES child_process.cpp installation.cpp libtorch_search.cpp process_keeper.cpp spawn.cpp
  LINK troupe_config troupe_posix Threads::Threads ${CMAKE_DL_LIBS})

troupe_library(troupe_net
  SOURCES endpoint.cpp frame_link.cpp gate.cpp gate_link.cpp home.cpp host_probe.cpp
          supervisor_record.cpp tcp.cpp tls.cpp
          world/board.cpp world/board_link.cpp world/board_service.cpp world/board_signals.cpp
  LINK troupe_config troupe_posix Boost::headers OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS})

troupe_library(troupe_http SOURCES http_server.cpp LINK troupe_net)
target_compile_options(troupe_http PRIVATE $<$<CONFIG:Release>:-O1>)

if(TROUPE_WORKER)
  add_subdirectory(comm)
  troupe_library(troupe_world
    SOURCES world/device_turn.cpp world/member.cpp world/member_life.cpp world/operation.cpp
            world/wire.cpp world/wire_collectives.cpp world/world.cpp
    LINK troupe_comm troupe_net)
endif()
