# shellcheck shell=bash
# Sourced by the batch scripts, with PLUMBLINE_ROOT set.

# shellcheck source=scripts/slurm/site.sh
source "$PLUMBLINE_ROOT/scripts/slurm/site.sh"
mkdir -p -- "$RESULTS"
# With Slurm 22.05's default fence, MPI_Init can return before the other nodes are ready, and ranks then crash.
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring}

# launch NODES PROGRAM ARGUMENT...
launch() {
  local options=(--mpi="$MPI_PLUGIN" --nodes="$1" --ntasks="$(($1 * RANKS_PER_NODE))"
    --ntasks-per-node="$RANKS_PER_NODE" --kill-on-bad-exit=1)
  # Each rank sees all of its node's GPUs and takes its own, so that NCCL can use the links between them.
  if ((GPUS_PER_NODE > 0)); then options+=(--gpus-per-node="$GPUS_PER_NODE" --gpu-bind=none); fi
  # Slurm 22.05 does not pass this from the job to its steps.
  if [[ -v SLURM_CPUS_PER_TASK ]]; then options+=(--cpus-per-task="$SLURM_CPUS_PER_TASK"); fi
  srun "${options[@]}" "$PLUMBLINE_BIN/$2" "${@:3}"
}
