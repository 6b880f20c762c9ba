#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "gguf_fit/reader/gguf.hpp"

namespace plumbline {

/// Writes a GGUF header, from the format's specification. Offsets are all 0.
class GgufWriter {
 public:
  explicit GgufWriter(uint32_t version = 3, bool is_big_endian = false)
      : version_(version), is_big_endian_(is_big_endian) {}

  std::string number(uint64_t value, int width) const {
    std::string bytes;
    for (int index = 0; index < width; ++index) {
      bytes.insert(is_big_endian_ ? bytes.begin() : bytes.end(), static_cast<char>(value >> (8 * index)));
    }
    return bytes;
  }
  std::string length(uint64_t value) const { return number(value, version_ == 1 ? 4 : 8); }
  std::string string(const std::string& text) const { return length(text.size()) + text; }
  std::string type(GgufType value) const { return number(static_cast<uint32_t>(value), 4); }

  /// `value` starts with its type.
  GgufWriter& raw(const std::string& key, const std::string& value) {
    entries_[key] = value;
    return *this;
  }
  GgufWriter& text(const std::string& key, const std::string& value) {
    return raw(key, type(GgufType::string) + string(value));
  }
  GgufWriter& count(const std::string& key, uint64_t value) {
    return raw(key, type(GgufType::u32) + number(value, 4));
  }
  GgufWriter& counts(const std::string& key, const std::vector<int64_t>& values) {
    std::string bytes = type(GgufType::array) + type(GgufType::i32) + length(values.size());
    for (const int64_t value : values) {
      bytes += number(value, 4);
    }
    return raw(key, bytes);
  }
  GgufWriter& tokens(int64_t total) {
    std::string bytes = type(GgufType::array) + type(GgufType::string) + length(total);
    for (int64_t token = 0; token < total; ++token) {
      bytes += string(std::to_string(token));
    }
    return raw("tokenizer.ggml.tokens", bytes);
  }
  /// The architecture, and its own keys.
  GgufWriter& model(const std::string& architecture, const std::map<std::string, int64_t>& keys) {
    const std::string prefix = architecture + ".";
    for (const auto& [key, value] : keys) {
      count(prefix + key, value);
    }
    return text("general.architecture", architecture);
  }
  GgufWriter& tensor(const std::string& name, const std::vector<uint64_t>& shape, uint32_t type_id = 0,
                     uint64_t offset = 0) {
    tensors_ += string(name) + number(shape.size(), 4);
    for (const uint64_t extent : shape) {
      tensors_ += length(extent);
    }
    tensors_ += number(type_id, 4) + number(offset, 8);
    ++tensor_count_;
    return *this;
  }

  std::string bytes() const {
    std::string header = "GGUF" + number(version_, 4) + length(tensor_count_) + length(entries_.size());
    for (const auto& [key, value] : entries_) {
      header += string(key) + value;
    }
    return header + tensors_;
  }
  Gguf parsed() const { return parse_gguf({{"test.gguf", bytes()}}); }

 private:
  uint32_t version_;
  bool is_big_endian_;
  std::map<std::string, std::string> entries_;
  std::string tensors_;
  uint64_t tensor_count_ = 0;
};

/// With a few bytes changed, made extreme, dropped or repeated.
inline std::string mutated(std::string bytes, std::mt19937& random) {
  for (auto changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
    const size_t place = random() % bytes.size();
    const size_t span = std::min<size_t>(1 + random() % 8, bytes.size() - place);
    switch (random() % 8) {
      case 0: bytes.replace(place, span, span, '\xFF'); break;
      case 1: bytes.replace(place, span, span, '\0'); break;
      case 2: bytes.erase(place, span); break;
      case 3: bytes.insert(place, bytes.substr(random() % bytes.size(), 8 * span)); break;
      case 4: bytes[place] = static_cast<char>(random() % 13); break;
      default: bytes[place] = static_cast<char>(random());
    }
  }
  return bytes;
}

}  // namespace plumbline
