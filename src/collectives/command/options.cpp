#include "collectives/command/options.hpp"

#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/operations/collective.hpp"

namespace plumbline::inline collectives {
namespace {

std::string kind_names() {
  std::vector<std::string> names;
  for (const CollectiveKind kind : all_collective_kinds()) {
    // hypercube appears only in imported logs.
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
       kind_names() +
           " or all (default: all_reduce; without -b or -e, also all_gather, reduce_scatter and pt2pt)",
       {"collectives"}},
      {"b", value, "SIZE", "Smallest message size (default: 8)", {"minbytes", "begin-size"}},
      {"e",
       value,
       "SIZE",
       "Largest message size (default: 64M on CPUs, 8G on GPUs)",
       {"maxbytes", "end-size"}},
      {"f", value, "N", "Multiplier between sizes (default: 2)", {"stepfactor"}},
      {"i",
       value,
       "SIZE",
       "Add this much between sizes, instead of multiplying. A comma-separated list is PARAM's split sizes "
       "for all_to_allv",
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
       "Root of reduce, broadcast, gather, scatter, incast and multicast (default: 0)",
       {"r"}},
      {"in-place", flag, "", "Use one buffer for input and output"},
      {"out-of-place", flag, "",
       "Use separate input and output buffers (default); give both flags to measure both"},
      {"splits", value, "W0,W1,...|uneven", "Relative split sizes of all_to_allv (default: equal)"},
      {"split",
       value,
       "RULE",
       "Split the ranks into concurrent groups: node, rail, N (rank modulo N), or an NCCL_TESTS_SPLIT rule",
       {"multi-comms"}},
      {"src-ranks", value, "RANKS", "Senders of incast and --pt2pt: 3, 0,2,5 or 0:3"},
      {"dst-ranks", value, "RANKS", "Receivers of multicast and --pt2pt"},
      {"n",
       value,
       "N",
       "Timed iterations (default: until the median is within 1%, or for 0.1 s)",
       {"iters", "num-iters"}},
      {"w",
       value,
       "N",
       "Warm-up iterations (default: enough for 10 ms; 5 with --format nccl-tests)",
       {"warmup_iters"}},
      {"z",
       value,
       "0|1",
       "1 puts a barrier before each iteration (default); 0 queues iterations back to back",
       {"blocking"}},
      {"c",
       value,
       "N",
       "Check the first call's data, and N more after the timed ones; 0 checks none (default: 1)",
       {"check"}}};
}

std::vector<Option> mode_options() {
  using enum OptionKind;
  return {
      {"pt2pt", value, "one2one|pairwise",
       "Measure ping and ping-pong latency, and unidirectional and bidirectional bandwidth"},
      {"matrix", flag, "", "Measure the bandwidth between every pair of ranks, and print it by host"},
      {"window", value, "N", "Messages in flight (default: 100 for --pt2pt, 1 for --matrix)"},
      {"pair", flag, "", "Run a second collective at the same time"},
      {"collective-pair", value, "NAME", "The second collective of --pair (default: all_reduce)"},
      {"overlap-pair-pgs", flag, "", "Run the second collective on its own communicator"},
      {"mode", value, "MODE", "comms (default), compute, comms-compute (overlap) or dlrm"},
      {"kernel", value, "gemm|emb_lookup", "The compute kernel (default: gemm)"},
      {"num-compute", value, "N", "Compute kernels per collective (default: 100)"},
      {"mm-dim", value, "N", "Dimension of the square GEMM (default: 100)"},
      {"emb-dim", value, "N", "Embedding dimension (default: 128)"},
      {"num-embs", value, "N", "Rows of emb_lookup's table (default: 100000)"},
      {"avg-len", value, "N", "Lookups per sample and table (default: 28)"},
      {"batch-size", value, "N", "Samples per rank (default: 512)"},
      {"num-tables", value, "N", "Embedding tables of dlrm (default: 26, or one per rank if that is more)"},
      {"arch-mlp-bot", value, "W-W-...",
       "Widths of dlrm's bottom MLP, input included (default: 13-512-256-EMB_DIM)"},
      {"arch-mlp-top", value, "W-W-...", "Widths of dlrm's top MLP, without its input (default: 512-256-1)"}};
}

std::vector<Option> compatibility_options() {
  using enum OptionKind;
  return {{"format", value, "NAME",
           "table (default), or nccl-tests or param for that tool's output format and timing"},
          {"a",
           value,
           "0|1|2|3",
           "Also report rank 0's time (0), or the mean (1), minimum (2) or maximum (3) over the ranks",
           {"average"}},
          {"J", value, "FILE", "Also write the results in nccl-tests' JSON format"},
          {"backend", value, "mpi|nccl",
           "Communication library (default: nccl on GPUs). mpi uses host memory, unless --device "
           "is cuda"},
          {"g", value, "1", "GPUs per rank, which must be 1; launch one rank per GPU", {"ngpus"}},
          {"t", value, "1", "Threads per rank, which must be 1", {"nthreads"}},
          {"G", value, "N", "Capture the iterations in a CUDA graph, and replay it N times", {"cudagraph"}},
          {"master-ip",
           repeated,
           "X",
           "Accepted from PARAM's command lines, and ignored",
           {"master-port", "nw-stack", "num-tpu-cores", "log"}}};
}

}  // namespace

Command commsbench_command() {
  Command command{
      .name = "commsbench",
      .summary =
          "Benchmarks collectives and point-to-point transfers among the ranks of mpirun or srun. A size is "
          "the whole buffer, as in nccl-tests, and a time is that of the slowest rank.",
      .examples = {"mpirun -n 2 commsbench --collective all_gather",
                   "srun -N 4 commsbench -b 8 -e 8G -f 2 -g 1 --format nccl-tests",
                   "mpirun -n 4 commsbench --pt2pt pairwise --src-ranks 0:1 --dst-ranks 2:3",
                   "mpirun -n 2 commsbench --mode comms-compute -b 1M -e 16M",
                   "srun -N 8 commsbench --matrix"}};
  for (const auto part : {sweep_options, mode_options, compatibility_options}) {
    append_range(command.options, part());
  }
  return command;
}

}  // namespace plumbline::inline collectives
