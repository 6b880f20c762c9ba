#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/logs/blanks.hpp"
#include "formats/logs/log_lines.hpp"
#include "formats/logs/log_run.hpp"

namespace plumbline::inline formats {

/// Reads every table in the output of nccl-tests, rccl-tests, OSU, PARAM or the sizing scripts, in order.
/// Throws InputError if there is none, or if one lacks a fact that `blanks` cannot supply.
std::vector<LogRun> read_log(std::string_view text, const std::string& file, Blanks& blanks);

// Each of these reads its own tool's tables from a log, and ignores everything else.

std::vector<LogRun> read_nccl_text(const std::vector<LogLine>& lines, const std::string& file,
                                   Blanks& blanks);
std::vector<LogRun> read_osu(const std::vector<LogLine>& lines, const std::string& file, Blanks& blanks);
std::vector<LogRun> read_param(const std::vector<LogLine>& lines, const std::string& file, Blanks& blanks);
std::vector<LogRun> read_sizing(const std::vector<LogLine>& lines, const std::string& file);

LogRun read_nccl_json(std::string_view text, const std::string& file, Blanks& blanks);

}  // namespace plumbline::inline formats
