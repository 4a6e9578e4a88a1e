#include "cc/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tfo::cpu {
namespace {

// Less than this is done before another thread would have woken.
constexpr int64_t kElementsPerThread = 32768;
// About as long as a task takes.
constexpr int kSpinsBeforeSleeping = 2000;

// Idle moments decay into denormals, which some processors handle a hundred
// times slower. Setting the mode also makes every thread round alike.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(Get()) { Set(saved_ | kFlushBits); }
  ~FlushDenormals() { Set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // Results and inputs.
  static uint64_t Get() { return _mm_getcsr(); }
  static void Set(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;
  static uint64_t Get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" ::"r"(mode)); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t) {}
#endif
  const uint64_t saved_;
};

void Pause() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// The caller works too, and waits for tasks rather than for helpers. So a pool
// whose threads are busy, or blocked on the caller's locks, cannot deadlock it.
class TaskQueue {
 public:
  TaskQueue(int64_t count, void (*task)(const void*, int64_t),
            const void* context)
      : count_(count), task_(task), context_(context) {}

  void Work() {
    const FlushDenormals flush;
    int64_t finished = 0;
    for (int64_t i = next_++; i < count_; i = next_++, ++finished) {
      task_(context_, i);
    }
    if (finished > 0 && (done_ += finished) == count_) {
      const std::lock_guard lock(mutex_);
      all_done_.notify_one();
    }
  }

  void Wait() {
    for (int i = 0; i < kSpinsBeforeSleeping; ++i) {
      if (done_ == count_) return;
      Pause();
    }
    std::unique_lock lock(mutex_);
    all_done_.wait(lock, [this] { return done_ == count_; });
  }

 private:
  const int64_t count_;
  void (*const task_)(const void*, int64_t);
  const void* const context_;
  std::atomic<int64_t> next_{0};
  std::atomic<int64_t> done_{0};
  std::mutex mutex_;
  std::condition_variable all_done_;
};

}  // namespace

void RunTasks(ThreadPool& pool, int64_t count, int64_t elements,
              void (*task)(const void*, int64_t), const void* context) {
  const int64_t threads = std::min<int64_t>(
      {pool.NumThreads(), count, elements / kElementsPerThread});
  std::shared_ptr<TaskQueue> shared;  // A late helper outlives this call.
  if (threads > 1) {
    try {
      shared = std::make_shared<TaskQueue>(count, task, context);
      for (int64_t i = 1; i < threads; ++i) {
        pool.Schedule([shared] { shared->Work(); });
      }
    } catch (const std::bad_alloc&) {
      // The step may be half done, so it goes on with the helpers it has.
    }
  }
  if (shared == nullptr) return TaskQueue(count, task, context).Work();
  shared->Work();
  shared->Wait();
}

}  // namespace tfo::cpu
