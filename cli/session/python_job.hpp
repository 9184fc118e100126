#pragma once

#include "config/python_program.hpp"
#include "config/setting.hpp"

namespace troupe {

/// Reads the script that is the first of `arguments`, and the modules beside it.
/// Throws `input_error`.
python_program read_python_program(const std::vector<std::string>& arguments);

/// The settings of its job, of which the user has `given` some. It also gives `program` the
/// variables that follow from them. Throws `input_error`.
setting_list python_settings(python_program& program, const setting_list& given);

} // namespace troupe
