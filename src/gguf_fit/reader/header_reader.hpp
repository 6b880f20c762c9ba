#pragma once

#include "gguf_fit/reader/byte_stream.hpp"
#include "gguf_fit/reader/gguf.hpp"

namespace plumbline::inline gguf_fit {

constexpr int64_t most_gguf_tensors = int64_t{1} << 20;

/// Reads one file's header, without looking for other shards. Throws InputError.
Gguf read_gguf_header(ByteStream& stream, const std::string& source);

}  // namespace plumbline::inline gguf_fit
