#pragma once

// `register_builtin_models` is public.
#include "troupe/program.hpp"
