add_library(fake_nvml MODULE fake_nvml.cpp)
target_link_libraries(fake_nvml PRIVATE troupe_options)
# With the driver's own name, a later dlopen of that name finds this library once it is loaded.
target_link_options(fake_nvml PRIVATE -Wl,-soname,libnvidia-ml.so.1)
# And a process finds it through LD_LIBRARY_PATH.
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fake-nvml")

troupe_test(base_test SOURCES home_test.cpp host_probe_test.cpp text_test.cpp
  LINK troupe_net rapidcheck)
target_compile_definitions(base_test PRIVATE FAKE_NVML="$<TARGET_FILE:fake_nvml>")
add_dependencies(base_test fake_nvml)
