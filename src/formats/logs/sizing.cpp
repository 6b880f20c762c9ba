#include <algorithm>
#include <map>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/logs/logs.hpp"
#include "profile/keys.hpp"

// Reads the output of the sizing scripts in EleutherAI's cookbook. Their shapes are m x n x k with n
// contracted, and all are fp16.

namespace plumbline::inline formats {
namespace {

constexpr DataType half = DataType::fp16;

/// "Elapsed time for LABEL (SIZES, b=BATCH): SECONDS", where the label and the batch may be absent.
struct TimedShape {
  std::string label;
  std::vector<int64_t> sizes;
  std::optional<int64_t> batch;
};

/// A time whose rate, if it has one, is on a later line.
struct Elapsed {
  int64_t line = 0;
  /// The words that its rate's line must repeat.
  std::string subject;
  Printed seconds;
  Measurement row;
};

/// The line that opens a transformer case.
struct LayerCase {
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t micro_batch = 0;
  int64_t sequence = 0;
  int64_t tp = 0;
  /// "Actual" times whole modules. "Estimate" times blocks, and its totals are miscounted sums of them.
  bool whole_modules = false;

  std::string name() const {
    return fmt::format("hidden={} heads={} micro_batch={} sequence={} tp={}", hidden, heads, micro_batch,
                       sequence, tp);
  }
};

int64_t dimension(std::string_view word) {
  const int64_t size = to_integer(word).value_or(0);
  return size > 0 && size < (1 << 24) ? size : 0;
}

TimedShape read_shape(const std::string& subject) {
  const size_t open = subject.find('(');
  TimedShape shape{.label = open == std::string::npos || open == 0 ? "" : subject.substr(0, open - 1)};
  const std::string inside = subject.substr(open + 1, subject.find(')') - (open + 1));
  shape.sizes = transformed(split(inside.substr(0, inside.find(',')), 'x'), dimension);
  if (const size_t batch = inside.find("b="); batch != std::string::npos) {
    shape.batch = dimension(inside.substr(batch + 2));
  }
  static const std::map<std::string, std::string> later_names{
      {"attention_key_value_query_transform", "qkv_transform"},
      {"attention_key_query_prob", "attention_score"},
      {"attention_prob_times_values", "attention_over_value"}};
  if (later_names.contains(shape.label)) {
    shape.label = later_names.at(shape.label);
  }
  return shape;
}

std::optional<Kernel> kernel_of(const TimedShape& shape) {
  const std::vector<int64_t>& size = shape.sizes;
  if (size.size() < 3 || size.size() > 4 || std::count(size.begin(), size.end(), 0) > 0 || shape.batch == 0) {
    return std::nullopt;
  }
  const int64_t rows = checked_product({size[0], size[1], size.size() == 4 ? size[2] : 1});
  if (shape.label == "attention_softmax") {
    return CausalSoftmax{.type = half, .matrices = size[0] * size[1], .sequence = size.back()};
  }
  if (shape.label == "attention_dropout") {
    return Dropout{.type = half, .rows = rows, .columns = size.back(), .rate = 0.5};
  }
  if (shape.label == "mlp_fused_gelu") {
    return Activation{.type = half, .rows = rows, .columns = size.back(), .bias = true};
  }
  if (shape.label == "transformer_add_bias_dropout") {
    return Dropout{.type = half, .rows = rows, .columns = size.back(), .bias = true, .residual = true};
  }
  if (shape.label == "transformer_layer_norm") {
    return Norm{.type = half, .rows = rows, .columns = size.back()};
  }
  if (size.size() == 4) {
    return Gemm{half, half, size[0], size[1], size[3], size[2]};
  }
  // With a batch, it is a linear layer: one weight, stored transposed, for all the rows.
  return Gemm{half,    half,    1,     size[0] * shape.batch.value_or(1),
              size[2], size[1], false, shape.batch.has_value()};
}

/// Says why the planner must not use a block's time for our similar kernel, or returns nothing.
std::string unlike_our_kernel(const std::string& label, const Printed& seconds) {
  if (label == "attention_softmax") {
    return "five unfused passes";
  }
  if (label == "transformer_add_bias_dropout") {
    return "with a bias as large as the input";
  }
  constexpr double coarsest_useful = 0.05;
  return seconds.relative_error() > coarsest_useful
             ? "rounded by up to " + format_percent(seconds.relative_error())
             : "";
}

/// gemmbench and transformerbench print the same lines for any type, device and kernel. Their header, or the
/// line that opens a case, identifies them.
bool is_our_own(const LogLine& line) {
  return line.contains("Times are the minimum over samples.") ||
         ((line.contains("Type and layout: ") || line.contains("Case: hidden=")) && line.contains(", on "));
}

class SizingReader {
 public:
  void read(const LogLine& line) {
    const size_t colon = line.text.rfind(": ");
    const auto figure = to_printed(line.words.back());
    const auto subject_after = [&](std::string_view phrase) {
      const size_t start = line.text.find(phrase) + phrase.size();
      return colon != std::string::npos && colon > start ? line.text.substr(start, colon - start) : "";
    };
    if (line.contains("DeviceProperties(name=")) {
      finish_run();
      device_ = line.after("name='", "'");
    } else if (line.contains("num_attention_heads:") && line.contains("tensor_mp_size:")) {
      read_case(line);
    } else if (line.words.back() == "Actual" || line.words.back() == "Estimate") {
      case_.whole_modules = line.words.back() == "Actual";
    } else if (line.contains("Elapsed time for ")) {
      read_block(line, subject_after("Elapsed time for "), figure);
    } else if (line.contains("Throughput (in TFLOP/s) for ")) {
      read_rate(line, subject_after("TFLOP/s) for "), figure);
    } else if (const auto duration = line.position("duration");
               duration > 0 && line.contains("(in seconds):")) {
      read_module(line, line.words[*duration - 1], figure);
    } else if (const auto rate = line.position("throughput");
               rate > 0 && line.contains("(in TFLOP/s):") && case_.whole_modules) {
      read_rate(line, line.words[*rate - 1], figure);
    }
  }

  std::vector<LogRun> finish() {
    finish_run();
    return std::move(runs_);
  }

 private:
  void read_case(const LogLine& line) {
    drop_unfinished_time();
    // The scripts that do not print it all used this length, and each rate is checked against it.
    constexpr int64_t unprinted_sequence = 2048;
    case_ = {dimension(line.after("hidden_size:")), dimension(line.after("num_attention_heads:")),
             dimension(line.after("train_micro_batch_size_per_gpu:")),
             line.contains("seq_length:") ? dimension(line.after("seq_length:")) : unprinted_sequence,
             dimension(line.after("tensor_mp_size:"))};
  }

  void read_block(const LogLine& line, const std::string& subject, const std::optional<Printed>& seconds) {
    drop_unfinished_time();
    const TimedShape shape = read_shape(subject);
    const auto kernel = kernel_of(shape);
    if (!kernel || !seconds) {
      // Other programs print "Elapsed time for" too.
      if (shape.sizes.size() > 1 && shape.sizes.front() > 0) {
        leave_out(line.number, damaged_row);
      }
      return;
    }
    Measurement row = kernel_record(describe(*kernel), device_, 0);
    row.name = !shape.label.empty() ? shape.label : shape.sizes.size() == 4 ? "bmm" : "mm";
    if (row.flops > 0) {
      waiting_ = {line.number, subject, *seconds, std::move(row)};
    } else if (seconds->value > 0) {
      if (const std::string reason = unlike_our_kernel(shape.label, *seconds); !reason.empty()) {
        row.family = family::composite;
        row.detail = reason + "; not used in plans";
      }
      keep(line.number, std::move(row), seconds->value);
    } else {
      skipped_zeros_ = true;
    }
  }

  void read_module(const LogLine& line, const std::string& module, const std::optional<Printed>& seconds) {
    drop_unfinished_time();
    if (!case_.whole_modules) {
      skipped_totals_ = true;
      return;
    }
    const int64_t tokens = case_.micro_batch * case_.sequence;
    const int64_t attention = checked_product({4, tokens, case_.hidden, 2 * case_.hidden + case_.sequence});
    const int64_t mlp = checked_product({16, tokens, case_.hidden, case_.hidden});
    const std::string name = module == "Transformer" ? "layer" : lower_case(module);
    waiting_ = {line.number,
                module,
                seconds.value_or(Printed()),
                {.key = {.operation = name,
                         .shape = case_.name(),
                         .data_type = std::string(to_string(half)),
                         .variant = "gpt-neox",
                         .device = device_,
                         .timing_mode = isolated_timing},
                 .family = family::composite,
                 .name = name,
                 .flops = checked_sum({name == "mlp" ? 0 : attention, name == "attention" ? 0 : mlp})}};
  }

  void read_rate(const LogLine& line, const std::string& subject, const std::optional<Printed>& teraflops) {
    if (!waiting_ || waiting_->subject != subject || !teraflops) {
      drop_unfinished_time();
      return;
    }
    Elapsed time = *std::exchange(waiting_, std::nullopt);
    const auto flops = static_cast<double>(time.row.flops);
    const Printed rate{teraflops->value * 1e12, teraflops->error * 1e12};
    if (time.row.family == family::composite && case_.tp != 1) {
      leave_out(time.line,
                "the script never splits a whole layer, so its figures for tensor_mp_size above 1 are wrong");
    } else if (rate.value == 0 || flops == 0 || !time.seconds.agrees_with(rate.into(flops))) {
      leave_out(line.number, "its rate does not follow from its shape and time");
    } else {
      keep(time.line, std::move(time.row), finer_seconds(time.seconds, rate, flops));
    }
  }

  void keep(int64_t line, Measurement row, double seconds) {
    log_.line = log_.line > 0 ? log_.line : line;
    log_.identity += fmt::format("{} {} {} ", row.name, row.key.shape, seconds);
    row.pass = "forward";
    row.sweep_point = case_.hidden > 0 ? case_.name() : "";
    row.time.median_seconds = seconds;
    row.time.min_seconds = seconds;
    row.statistic = "fastest_call";
    row.stop_reason = "fixed_count";
    row.ranks = {0};
    log_.run.measurements.push_back(std::move(row));
  }

  void leave_out(int64_t line, std::string reason) {
    log_.line = log_.line > 0 ? log_.line : line;
    log_.left_out.push_back({line, std::move(reason)});
  }

  void drop_unfinished_time() {
    if (const auto time = std::exchange(waiting_, std::nullopt)) {
      leave_out(time->line, "the time has no throughput after it");
    }
  }

  void finish_run() {
    drop_unfinished_time();
    if (log_.line > 0) {
      log_.tool = "sizing scripts";
      log_.identity += device_;
      log_.run.ranks = unnamed_ranks({1, 1}, true, device_);
      log_.run.notes =
          "A time is the fastest of the isolated calls (older scripts took their mean or the slowest, and do "
          "not say so), and comes from the printed rate where there is one. The scripts use only fp16.";
      log_.run.notes += skipped_totals_ ? " The totals of blocks are miscounted sums, and are not kept." : "";
      log_.run.notes += skipped_zeros_ ? " Times printed as 0 with no rate are not kept." : "";
      runs_.push_back(std::exchange(log_, {}));
    }
    case_ = {};
    skipped_totals_ = false;
    skipped_zeros_ = false;
  }

  std::vector<LogRun> runs_;
  LogRun log_;
  std::string device_;
  LayerCase case_;
  std::optional<Elapsed> waiting_;
  bool skipped_totals_ = false;
  bool skipped_zeros_ = false;
};

}  // namespace

std::vector<LogRun> read_sizing(const std::vector<LogLine>& lines, const std::string& file) {
  SizingReader reader;
  for (const LogLine& line : lines) {
    if (is_our_own(line)) {
      throw InputError(
          "{} is the text of gemmbench or transformerbench, which leaves out what a profile needs; run that "
          "program with --output FILE.h5, and give that file to --profiles",
          place_in(file, line.number));
    }
    reader.read(line);
  }
  return reader.finish();
}

}  // namespace plumbline::inline formats
