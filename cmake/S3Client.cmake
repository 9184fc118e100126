# AWS's C libraries, as troupe::s3_client. They are copied to lib/s3, beside the module that uses
# them, so that one folder is all that a build, an archive or a wheel needs.

set(TROUPE_S3 AUTO CACHE STRING "Build the S3 module: AUTO, ON or OFF")
set(TROUPE_S3_ROOT "${PROJECT_SOURCE_DIR}/build/s3-client" CACHE PATH
  "The folder whose include/ and lib/ hold aws-c-auth and what it needs")
set(troupe_s3_folder "${PROJECT_BINARY_DIR}/lib/s3")

if(NOT TROUPE_S3 OR NOT EXISTS "${TROUPE_S3_ROOT}/lib/libaws-c-auth.so")
  if(TROUPE_S3 STREQUAL ON)
    message(FATAL_ERROR "TROUPE_S3 is ON, but TROUPE_S3_ROOT (${TROUPE_S3_ROOT}) has no "
      "lib/libaws-c-auth.so; see \"S3\" in docs/setup.md")
  endif()
  file(REMOVE_RECURSE "${troupe_s3_folder}")
  return()
endif()

add_library(troupe::s3_client INTERFACE IMPORTED)
target_include_directories(troupe::s3_client INTERFACE "${PROJECT_BINARY_DIR}/s3-include")
# Not all of include/, which also has another OpenSSL's headers.
file(MAKE_DIRECTORY "${troupe_s3_folder}" "${PROJECT_BINARY_DIR}/s3-include")
file(CREATE_LINK "${TROUPE_S3_ROOT}/include/aws" "${PROJECT_BINARY_DIR}/s3-include/aws" SYMBOLIC)

foreach(name aws-c-auth aws-c-sdkutils aws-c-http aws-c-compression aws-c-io aws-c-cal aws-c-common s2n)
  file(REAL_PATH "${TROUPE_S3_ROOT}/lib/lib${name}.so" library)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${library}" OUTPUT_VARIABLE headers
    COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" ignored "${headers}")
  file(COPY_FILE "${library}" "${troupe_s3_folder}/${CMAKE_MATCH_1}" ONLY_IF_DIFFERENT)
  target_link_libraries(troupe::s3_client INTERFACE "${troupe_s3_folder}/${CMAKE_MATCH_1}")
endforeach()

file(GLOB licences "${TROUPE_S3_ROOT}/licenses/aws-*" "${TROUPE_S3_ROOT}/licenses/s2n-*")
set_target_properties(troupe::s3_client PROPERTIES IMPORTED_GLOBAL ON LICENCES "${licences}")
