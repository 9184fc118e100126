troupe_library(troupe_store SOURCES folder_store.cpp object_store.cpp LINK troupe_base)
