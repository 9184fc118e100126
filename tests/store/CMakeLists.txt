troupe_test(store_test
  SOURCES folder_test.cpp promises_test.cpp s3_faults_test.cpp s3_replies_test.cpp s3_settings_test.cpp
  LINK troupe_store troupe_test_s3 troupe_http
  S3_PARTS s3)
target_compile_definitions(store_test PRIVATE OPENSSL_PROGRAM="${TROUPE_S3_ROOT}/bin/openssl")
