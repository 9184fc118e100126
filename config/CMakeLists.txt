troupe_library(troupe_config
  SOURCES cluster_plan.cpp cluster_settings.cpp difference.cpp job_settings.cpp key_table.cpp
          model_options.cpp setting.cpp text.cpp text_file.cpp values.cpp
  LINK "${INIH_LIBRARY}")
