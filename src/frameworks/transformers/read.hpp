#pragma once

#include "frameworks/config/config_options.hpp"

namespace plumbline::inline frameworks {

/// Reads any of TRL's, Axolotl's, Accelerate's and DeepSpeed's files together, and the DeepSpeed file that
/// one of them names. Throws InputError, and names other software whose file it recognises.
ConfigOptions read_trainer_files(const std::vector<std::string>& files);

}  // namespace plumbline::inline frameworks
