troupe_library(troupe_config
  SOURCES cluster_plan.cpp cluster_settings.cpp difference.cpp job_settings.cpp key_table.cpp
          model_options.cpp setting.cpp values.cpp
  LINK troupe_base "${INIH_LIBRARY}")
