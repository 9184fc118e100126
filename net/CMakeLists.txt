troupe_library(troupe_net
  SOURCES endpoint.cpp frame_link.cpp gate.cpp gate_link.cpp handshake.cpp outward_address.cpp
          supervisor_record.cpp tcp.cpp tls.cpp
  LINK troupe_base Boost::headers OpenSSL::SSL Threads::Threads)

troupe_library(troupe_http SOURCES http_server.cpp LINK troupe_net)
target_compile_options(troupe_http PRIVATE $<$<CONFIG:Release>:-O1>)

if(TROUPE_WORKER)
  include(Cuda)
  if(NOT troupe_cuda_left_out)
    add_subdirectory(cuda)
  endif()

  troupe_library(troupe_tensor
    SOURCES tensor/collective_call.cpp tensor/perform.cpp tensor/tensor_buffer.cpp
    LINK troupe_comm troupe::torch)

  troupe_library(troupe_world
    SOURCES world/device_turn.cpp world/member.cpp world/member_life.cpp world/operation.cpp
            world/world.cpp world/world_links.cpp
    LINK troupe_tensor)
endif()
add_subdirectory(comm)
add_subdirectory(store)
