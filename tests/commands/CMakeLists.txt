troupe_test(display_test
  SOURCES display_test.cpp insight_test.cpp narrator_test.cpp watch_frame_test.cpp
  LINK troupe_display)

if(TROUPE_WORKER)
  troupe_test(commands_test
    SOURCES bad_input_test.cpp cluster_test.cpp console_test.cpp data_formats_test.cpp
            run_test.cpp
    LINK troupe_test_support troupe_display ZLIB::ZLIB TIMEOUT 1200)
endif()
