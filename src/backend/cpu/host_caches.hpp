#pragma once

#include <cstdint>

namespace plumbline::cpu {

/// All of the last-level caches that this process's CPUs can fill.
int64_t last_level_cache_bytes();

/// Sends these bytes back to memory, from every cache.
void evict_from_caches(void* address, int64_t bytes);

}  // namespace plumbline::cpu
