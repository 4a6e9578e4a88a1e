// The order in which work of several passes takes a group's variables: in waves
// that can stay in cache from one pass to the next.
#ifndef TFO_CC_CPU_WAVES_H_
#define TFO_CC_CPU_WAVES_H_

#include <algorithm>
#include <numeric>
#include <vector>

#include "cc/cpu/chunks.h"

namespace tfo::cpu {

// Threads that share a wave wait for each other after every pass. So where
// there are enough small variables, each thread takes whole waves alone.
class Waves {
 public:
  // `sizes` has the work of each variable, in elements.
  Waves(const std::vector<int64_t>& sizes, ThreadPool& pool) : pool_(pool) {
    constexpr int64_t kCached = 256 * 1024;  // For each thread.
    constexpr int64_t kLargestAlone = 4 * kCached, kWavesPerThread = 8;
    // With nobody to wait for, a wave may be short enough for a core's cache.
    constexpr int64_t kShortWave = 2 * kChunkElements;
    const int64_t threads = pool.NumThreads();
    const int64_t total =
        std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
    const int64_t small =
        std::min(kLargestAlone, total / (threads * kWavesPerThread));
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] <= small) {
        Append(alone_, i, sizes[i], std::min(kShortWave, small));
        elements_alone_ += sizes[i];
      } else {
        Append(shared_, i, sizes[i], kCached * threads);
      }
    }
    // With the smallest last, the threads end together.
    std::sort(alone_.begin(), alone_.end(),
              [](const Sized& a, const Sized& b) { return a.size > b.size; });
  }

  // Calls body(the pool for its passes, wave) for each wave. Always in a task,
  // so that denormals are flushed for either kind.
  template <class Body>
  void Run(const Body& body) const {
    ThisThread this_thread;
    ParallelFor(this_thread, shared_.size(), 0,
                [&](int64_t i) { body(pool_, shared_[i].wave); });
    ParallelFor(pool_, alone_.size(), elements_alone_,
                [&](int64_t i) { body(this_thread, alone_[i].wave); });
  }

 private:
  struct Sized {
    Wave wave;
    int64_t size;
  };

  struct ThisThread : ThreadPool {
    int NumThreads() const override { return 1; }
    void Schedule(std::function<void()> work) override { work(); }
  };

  static void Append(std::vector<Sized>& waves, int variable, int64_t size,
                     int64_t limit) {
    if (waves.empty() || waves.back().wave.last != variable ||
        waves.back().size + size > limit) {
      waves.push_back({{variable, variable}, 0});
    }
    ++waves.back().wave.last;
    waves.back().size += size;
  }

  ThreadPool& pool_;
  std::vector<Sized> shared_, alone_;
  int64_t elements_alone_ = 0;
};

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_WAVES_H_
