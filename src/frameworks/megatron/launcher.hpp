#pragma once

#include "frameworks/megatron/settings.hpp"
#include "frameworks/shell/script.hpp"

// What sbatch, srun, mpirun and torchrun say about the size of a job.

namespace plumbline::inline frameworks {

/// This pseudo-variable carries sbatch's options to the launch. No script can use its name.
constexpr const char* sbatch_variable = "#SBATCH";

/// The variables that follow from the script's #SBATCH lines, and from the command that submits it.
ShellEnvironment slurm_environment(std::string_view script, const ShellWords& submitter);

/// Returns the index of the training program, which follows the launchers' words.
size_t program_position(const ShellWords& command);

/// Sets `world-size` and `gpus-per-node` where the script tells them. `variables` holds WORLD_SIZE and
/// `sbatch_variable`.
void add_devices(const ShellWords& launchers, const ShellEnvironment& variables, MegatronSettings& settings);

}  // namespace plumbline::inline frameworks
