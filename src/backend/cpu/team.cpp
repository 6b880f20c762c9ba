#include "backend/cpu/team.hpp"

#include <omp.h>

#include <exception>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "backend/cpu/host_memory.hpp"
#include "core/error.hpp"

namespace plumbline::cpu {
namespace {

constexpr int64_t fewest_shared_elements = int64_t{1} << 15;

#ifdef __SSE__
unsigned float_mode() { return _mm_getcsr(); }
void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
unsigned float_mode() { return 0; }
void set_float_mode(unsigned /*mode*/) {}
#endif

void treat_denormals_as_zero() {
  constexpr unsigned flush_results = 1U << 15U;
  constexpr unsigned flush_inputs = 1U << 6U;
  set_float_mode(float_mode() | flush_results | flush_inputs);
}

}  // namespace

Team::Team(int64_t threads) : threads_(threads) {
  if (threads < 1) {
    throw InputError("a CPU device needs at least 1 thread, not {}", threads);
  }
  omp_set_dynamic(0);
  const DenormalsAsZero caller_mode;
  int64_t started = 0;
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads) reduction(+ : started)
  {
    treat_denormals_as_zero();
    ++started;
    try {
      thread_workspace();
    } catch (const RunError&) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
  if (started != threads) {
    throw RunError("OpenMP started {} of {} threads; unset OMP_THREAD_LIMIT or use fewer threads", started,
                   threads);
  }
}

int64_t Team::parts(int64_t items, int64_t elements_per_item) const {
  return items > 1 && items * elements_per_item >= fewest_shared_elements ? threads_ : 1;
}

Team Team::alone() const {
  Team one = *this;
  one.threads_ = 1;
  return one;
}

void Team::set_library_threads() const { omp_set_num_threads(static_cast<int>(threads_)); }

void Team::run(int64_t items, int64_t parts, const void* work, void (*call)(const void*, Part)) {
  // Threads that OpenMP starts later inherit the caller's mode.
  const DenormalsAsZero caller_mode;
  if (parts == 1) {
    call(work, {0, 0, items});
    return;
  }
#pragma omp parallel for num_threads(parts) schedule(static, 1)
  for (int64_t index = 0; index < parts; ++index) {
    call(work, {index, items * index / parts, items * (index + 1) / parts});
  }
}

float* thread_workspace() {
  thread_local const Scratch memory(workspace_floats);
  return memory.data();
}

DenormalsAsZero::DenormalsAsZero() : saved_mode_(float_mode()) { treat_denormals_as_zero(); }

DenormalsAsZero::~DenormalsAsZero() { set_float_mode(saved_mode_); }

}  // namespace plumbline::cpu
