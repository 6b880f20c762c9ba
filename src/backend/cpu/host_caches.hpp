#pragma once

#include <cstdint>

namespace plumbline::cpu {

/// The total size of the last-level caches of this process's CPUs.
int64_t last_level_cache_bytes();

/// Flushes these bytes from every cache.
void evict_from_caches(void* address, int64_t bytes);

}  // namespace plumbline::cpu
