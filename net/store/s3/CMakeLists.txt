add_library(troupe_s3 MODULE aws_runtime.cpp http_client.cpp request_signer.cpp s3_client.cpp
  s3_reply.cpp s3_settings.cpp s3_store.cpp)
target_link_libraries(troupe_s3 PRIVATE troupe_base troupe::s3_client Boost::headers OpenSSL::Crypto)
# An installation has the libraries that it shares with its host in lib/troupe.
set_target_properties(troupe_s3 PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${troupe_s3_folder}"
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN;$ORIGIN/../troupe")
troupe_symbols(troupe_s3 "${CMAKE_CURRENT_SOURCE_DIR}/symbols.map")
