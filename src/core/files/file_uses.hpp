#pragma once

#include <filesystem>

// The record of what this process reads and writes, which keeps a command from writing over its own files.
// Readers and writers enter their files themselves, so a clash is found at whichever of the two comes second.

namespace plumbline {

enum class FileUse {
  read,
  /// A profile, which keeps what it holds and so may be read too.
  appended,
  /// Written from its start, or as a stream.
  written,
};

/// Throws if the use clashes with an earlier one of the same file, under any name. That is an Error with the
/// status for bad input but no InputError, which a reader may catch to go on without the file.
void record_use(const std::filesystem::path& file, FileUse use);

/// Under this very name.
bool is_recorded(const std::filesystem::path& file, FileUse use);

}  // namespace plumbline
