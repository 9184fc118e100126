# `cmake --install` and CPack. An installation has the layout of the build folder, bin/ and lib/, and
# its parts find each other by relative paths, so it can be moved.

include(CMakePackageConfigHelpers)

option(TROUPE_CARRY_LIBRARIES "Install copies of the small libraries that troupe needs" ON)

# install(TARGETS) is not used: it pads the search path of the files in the build folder with empty
# entries, for which the loader searches the working directory.
set(troupe_binaries bin/troupe bin/troupe-worker lib/$<TARGET_FILE_NAME:troupe>)
set(troupe_installed_rpath "$ORIGIN/../lib/troupe")
foreach(target troupe_command troupe_worker_program troupe troupe_cuda)
  if(TARGET ${target})
    # This makes room for the path in the file.
    set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "${troupe_installed_rpath}")
  endif()
endforeach()
install(PROGRAMS $<TARGET_FILE:troupe_command> $<TARGET_FILE:troupe_worker_program> DESTINATION bin)
install(FILES $<TARGET_FILE:troupe> $<TARGET_LINKER_FILE:troupe> DESTINATION lib)
if(TARGET troupe_cuda)
  install(FILES $<TARGET_FILE:troupe_cuda> DESTINATION lib)
  list(APPEND troupe_binaries lib/libtroupe_cuda.so)
endif()
if(TARGET troupe_s3)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/lib/s3" DESTINATION lib)
  get_target_property(troupe_s3_licences troupe::s3_client LICENCES)
  install(FILES ${troupe_s3_licences} DESTINATION share/troupe/licenses)
endif()

# Libraries that are only headers are compiled in, so their licences come along too.
set(troupe_compiled_in "")
foreach(header boost/version.hpp CLI/CLI.hpp fmt/core.h nlohmann/json.hpp protozero/version.hpp
               rapidjson/rapidjson.h)
  unset(header_file)
  find_file(header_file ${header} NO_CACHE)
  if(header_file)
    list(APPEND troupe_compiled_in "${header_file}")
  endif()
endforeach()
install(CODE "
  set(troupe_build [[${PROJECT_BINARY_DIR}]])
  set(troupe_binaries [[${troupe_binaries}]])
  set(troupe_rpath [[${troupe_installed_rpath}]])
  set(troupe_carry [[${TROUPE_CARRY_LIBRARIES}]])
  set(troupe_compiled_in [[${troupe_compiled_in}]])
  set(troupe_torch [[${TORCH_ROOT}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/InstallLibraries.cmake]])")

# Read by base/installation.cpp.
file(CONFIGURE OUTPUT package/libtorch.txt CONTENT "format 1\n@troupe_torch_version@\n@TORCH_ROOT@\n" @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/libtorch.txt" DESTINATION lib/troupe)

get_target_property(troupe_soversion troupe SOVERSION)
configure_file(cmake/troupeConfig.cmake.in package/troupeConfig.cmake @ONLY)
write_basic_package_version_file(package/troupeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/package/troupeConfig.cmake"
  "${PROJECT_BINARY_DIR}/package/troupeConfigVersion.cmake" cmake/LibtorchTarget.cmake
  DESTINATION lib/cmake/troupe)

install(DIRECTORY include/troupe DESTINATION include)
install(DIRECTORY config DESTINATION share/troupe FILES_MATCHING PATTERN *.ini)
install(DIRECTORY config/kubernetes DESTINATION share/troupe/config)
install(FILES bin/completion.sh DESTINATION share/bash-completion/completions RENAME troupe)
install(FILES README.md CHANGELOG.md DESTINATION share/troupe)
install(DIRECTORY docs DESTINATION share/troupe)
install(DIRECTORY examples DESTINATION share/troupe
  PATTERN build EXCLUDE PATTERN runs EXCLUDE PATTERN __pycache__ EXCLUDE)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SOURCE_GENERATOR "")
  set(CPACK_PACKAGE_FILE_NAME
    troupe-${PROJECT_VERSION}-torch${troupe_torch_version}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
