#pragma once

#include "frameworks/config_format.hpp"

namespace plumbline::inline frameworks {

/// Megatron-LM's part of `config_json` and of `config_text`.
Json megatron_json(const std::optional<Launch>& run);
std::string megatron_text(const std::string& subject, const Launch& run);

}  // namespace plumbline::inline frameworks
