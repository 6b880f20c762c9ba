#pragma once

#include <filesystem>

// The record of what this process reads and writes, which keeps a command from writing over its own files.
// Readers and writers record their own files, so a clash is found by whichever of the two comes second.

namespace plumbline::inline core {

enum class FileUse {
  read,
  /// A profile, which keeps what it holds and so may be read too.
  appended,
  /// Written from its start, or as a stream.
  written,
};

/// Throws if the use clashes with an earlier one of the same file, under any name. It throws a plain Error
/// with the status for bad input, since a reader may catch an InputError and continue without the file.
void record_use(const std::filesystem::path& file, FileUse use);

/// Whether this use was recorded under exactly this name.
bool is_recorded(const std::filesystem::path& file, FileUse use);

}  // namespace plumbline::inline core
