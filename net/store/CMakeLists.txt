troupe_library(troupe_store SOURCES folder_store.cpp object_store.cpp LINK troupe_base)

include(S3Client)
if(TARGET troupe::s3_client)
  add_subdirectory(s3)
  # Whoever can open a store needs the module that it may load.
  add_dependencies(troupe_store troupe_s3)
endif()
