#pragma once

#include <cstdint>

namespace plumbline::cpu {

/// One thread's run of items, [first, end).
struct Part {
  int64_t index = 0;
  int64_t first = 0;
  int64_t end = 0;
};

/// The threads that run kernels. Work is divided by its size alone, so results repeat bit for bit.
class Team {
 public:
  /// Starts the threads. Throws RunError if OpenMP gives fewer, or their workspaces do not fit.
  explicit Team(int64_t threads);

  int64_t threads() const { return threads_; }

  /// Returns 1 if waking the other threads would take longer than the work, and otherwise all threads. There
  /// is nothing in between, because OpenMP ends the threads that a smaller team leaves out.
  int64_t parts(int64_t items, int64_t elements_per_item) const;

  /// Calls `work(Part)` for each part, the empty ones too, and waits for all. `work` must not throw.
  template <typename Work>
  void share(int64_t items, int64_t elements_per_item, const Work& work) const {
    run(items, parts(items, elements_per_item), &work,
        [](const void* erased, Part part) { (*static_cast<const Work*>(erased))(part); });
  }

  /// A team of the calling thread alone, for use inside this one's work.
  Team alone() const;

  /// Makes the libraries that this thread calls use the team's number of threads.
  void set_library_threads() const;

 private:
  static void run(int64_t items, int64_t parts, const void* work, void (*call)(const void*, Part));

  int64_t threads_;
};

/// This is one huge page, whose lines are spread evenly over the cache.
inline constexpr int64_t workspace_floats = int64_t{1} << 19;

/// The calling thread's working memory. All kernels share it, so nothing in it outlasts a call, and it does
/// not grow with their number. Like a Scratch, it is not counted among the pool's tensors.
float* thread_workspace();

/// Treats denormal numbers as zero on this thread while it lives; a team's other threads always do. Many x86
/// cores take a hundred cycles over each, which would make a kernel's time depend on its data.
class DenormalsAsZero {
 public:
  DenormalsAsZero();
  ~DenormalsAsZero();
  DenormalsAsZero(const DenormalsAsZero&) = delete;
  DenormalsAsZero& operator=(const DenormalsAsZero&) = delete;

 private:
  unsigned saved_mode_;
};

}  // namespace plumbline::cpu
