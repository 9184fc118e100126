#pragma once

// Worker programs that are built in this source tree may include the model interface from here.
#include "troupe/model.hpp"
