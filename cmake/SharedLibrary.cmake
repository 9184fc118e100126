# libtroupe.so, as troupe::troupe: all of every troupe_library that has been declared by now.

get_property(troupe_parts GLOBAL PROPERTY TROUPE_LIBRARIES)
add_library(troupe SHARED)
add_library(troupe::troupe ALIAS troupe)
foreach(part IN LISTS troupe_parts)
  target_sources(troupe PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()
# The parts are linked too, for what they depend on.
target_link_libraries(troupe PRIVATE ${troupe_parts} INTERFACE troupe::libtorch)
get_target_property(troupe_link_options troupe_model INTERFACE_LINK_OPTIONS)
target_link_options(troupe PRIVATE LINKER:--no-undefined INTERFACE ${troupe_link_options})
troupe_symbols(troupe "${CMAKE_CURRENT_LIST_DIR}/symbols.map")
target_include_directories(troupe INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:include>)
target_compile_features(troupe INTERFACE cxx_std_20)
set_target_properties(troupe PROPERTIES LINKER_LANGUAGE CXX
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Whoever builds a program needs the module that its workers may load.
if(TARGET troupe_cuda)
  add_dependencies(troupe troupe_cuda)
endif()
