#pragma once

#include "frameworks/megatron/library.hpp"

namespace plumbline {

inline Job under_megatron(Job job) {
  job.library = &megatron_layers();
  return job;
}

}  // namespace plumbline
