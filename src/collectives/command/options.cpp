#include "collectives/command/options.hpp"

#include "core/text.hpp"
#include "workload/operations/collective.hpp"

namespace plumbline {
namespace {

std::string kind_names() {
  std::vector<std::string> names;
  for (const CollectiveKind kind : all_collective_kinds()) {
    // That one comes only from imported logs.
    if (kind != CollectiveKind::hypercube) {
      names.emplace_back(to_string(kind));
    }
  }
  return join(names, ", ");
}

std::vector<Option> sweep_options() {
  using enum OptionKind;
  return {
      {"collective",
       list,
       "NAME",
       kind_names() + " or all (default: all_reduce; with no size either, the four that the planner uses)",
       {"collectives"}},
      {"b", value, "SIZE", "First size (default: 8)", {"minbytes", "begin-size"}},
      {"e", value, "SIZE", "Last size (default: 64M on CPUs, 8G on GPUs)", {"maxbytes", "end-size"}},
      {"f", value, "N", "Factor between sizes (default: 2)", {"stepfactor"}},
      {"i",
       value,
       "SIZE",
       "Step between sizes, in place of a factor. With commas, PARAM's elements for each rank in all_to_allv",
       {"stepbytes", "sb"}},
      {"data-type",
       list,
       "TYPE",
       "fp32 (default), fp64, fp16, bf16, fp8, int64, int32, uint8 or all",
       {"d", "datatype", "data-types"}},
      {"op", list, "NAME", "sum (default), prod, min, max, avg, mulsum or all", {"o"}},
      {"root",
       value,
       "RANK",
       "Of reduce, broadcast, gather, scatter, incast and multicast (default: 0)",
       {"r"}},
      {"in-place", flag, "", "Let the output overwrite the input"},
      {"out-of-place", flag, "", "Keep them apart (default); give both flags to measure both"},
      {"splits", value, "W0,W1,...|uneven", "The shares that each rank gets in all_to_allv (default: equal)"},
      {"split",
       value,
       "RULE",
       "Run groups at once: node, rail, N (rank modulo N), or a rule of NCCL_TESTS_SPLIT",
       {"multi-comms"}},
      {"src-ranks", value, "RANKS", "Senders of incast and --pt2pt: 3, 0,2,5 or 0:3"},
      {"dst-ranks", value, "RANKS", "Receivers of multicast and --pt2pt"},
      {"n",
       value,
       "N",
       "Timed iterations (default: until the median is known to 1%, or for 0.1 s)",
       {"iters", "num-iters"}},
      {"w",
       value,
       "N",
       "Untimed iterations first (default: 10 ms of them; 5 with --format nccl-tests)",
       {"warmup_iters"}},
      {"z", value, "0|1", "1 isolates each iteration with a barrier (default); 0 queues them", {"blocking"}},
      {"c",
       value,
       "N",
       "Check the first call, and N more after the timed ones; 0 checks none (default: 1)",
       {"check"}}};
}

std::vector<Option> mode_options() {
  using enum OptionKind;
  return {{"pt2pt", value, "one2one|pairwise", "Ping, ping-pong, one-way and two-way bandwidth"},
          {"matrix", flag, "", "The bandwidth of every directed pair of ranks, as a table of hosts"},
          {"window", value, "N", "Messages in flight (default: 100 for --pt2pt, 1 for --matrix)"},
          {"pair", flag, "", "Run a second collective at the same time"},
          {"collective-pair", value, "NAME", "That second collective (default: all_reduce)"},
          {"overlap-pair-pgs", flag, "", "Give it a communicator of its own"},
          {"mode", value, "MODE", "comms (default), compute, comms-compute (overlap) or dlrm"},
          {"kernel", value, "gemm|emb_lookup", "What is computed (default: gemm)"},
          {"num-compute", value, "N", "Kernels for each collective (default: 100)"},
          {"mm-dim", value, "N", "Side of gemm's square matrices (default: 100)"},
          {"emb-dim", value, "N", "Width of an embedding (default: 128)"},
          {"num-embs", value, "N", "Rows of emb_lookup's table (default: 100000)"},
          {"avg-len", value, "N", "Lookups for each sample and table (default: 28)"},
          {"batch-size", value, "N", "Samples on each rank (default: 512)"},
          {"num-tables", value, "N", "dlrm's tables (default: 26, or one for each rank if that is more)"},
          {"arch-mlp-bot", value, "W-W-...",
           "Widths of dlrm's bottom MLP, from its input on (default: 13-512-256-EMB_DIM)"},
          {"arch-mlp-top", value, "W-W-...", "Widths of its top MLP, after the input (default: 512-256-1)"}};
}

std::vector<Option> compatibility_options() {
  using enum OptionKind;
  return {{"format", value, "NAME", "table (default), or the output and timing of nccl-tests or param"},
          {"a",
           value,
           "0|1|2|3",
           "Also give the time of rank 0, or the mean, least or most over the ranks",
           {"average"}},
          {"J", value, "FILE", "Also write nccl-tests' JSON"},
          {"backend", value, "mpi|nccl",
           "The library that moves the data (default: nccl on GPUs). mpi moves host memory, unless --device "
           "is cuda"},
          {"g", value, "1", "Devices of each rank; launch one rank for each device", {"ngpus"}},
          {"t", value, "1", "Likewise for threads", {"nthreads"}},
          {"G", value, "N", "Record a sample's calls as a CUDA graph, and replay it N times", {"cudagraph"}},
          {"master-ip",
           repeated,
           "X",
           "PyTorch's start-up settings, which have no effect",
           {"master-port", "nw-stack", "num-tpu-cores", "log"}}};
}

}  // namespace

Command commsbench_command() {
  Command command{
      .name = "commsbench",
      .summary =
          "Times communication among the ranks of mpirun or srun. A size is the whole buffer, as in "
          "nccl-tests, and a time is that of the slowest rank.",
      .examples = {"mpirun -n 2 commsbench --collective all_gather",
                   "srun -N 4 commsbench -b 8 -e 8G -f 2 -g 1 --format nccl-tests",
                   "mpirun -n 4 commsbench --pt2pt pairwise --src-ranks 0:1 --dst-ranks 2:3",
                   "mpirun -n 2 commsbench --mode comms-compute -b 1M -e 16M",
                   "srun -N 8 commsbench --matrix"}};
  for (const auto& part : {sweep_options(), mode_options(), compatibility_options()}) {
    command.options.insert(command.options.end(), part.begin(), part.end());
  }
  return command;
}

}  // namespace plumbline
