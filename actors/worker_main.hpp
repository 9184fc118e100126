#pragma once

// Worker programs that are built in this source tree may include `run_worker` from here.
#include "troupe/program.hpp"
