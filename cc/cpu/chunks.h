// Cutting a group of variables into tasks. Where the cuts fall depends on sizes
// alone, and partial sums are added in order, so results have the same bits for
// any number of threads.
#ifndef TFO_CC_CPU_CHUNKS_H_
#define TFO_CC_CPU_CHUNKS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/cpu/parallel.h"

namespace tfo::cpu {

inline constexpr int64_t kChunkElements = 16384;
inline constexpr int64_t kMaxChunksPerVariable = 512;
// Longer chunks stream better, so they grow once the threads have enough.
inline constexpr int64_t kEnoughChunks = 16;
inline constexpr int64_t kStretch = 4;

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Chunk {
  int variable;
  int64_t begin, end;
  double sums[2];  // For the task to fill.
};

// Variables [first, last) of a group.
struct Wave {
  int first, last;
};

enum class Order { kForward, kBackward };

class Chunks {
 public:
  // Cuts the next variable, which has `count` items of `item_size` elements.
  void Add(int64_t count, int64_t item_size = 1) {
    const int64_t least = CeilDiv(kChunkElements, item_size);
    const int64_t step =
        least * std::max(CeilDiv(count, least * kMaxChunksPerVariable),
                         std::min(count / least / kEnoughChunks, kStretch));
    const int variable = starts_.size() - 1;
    for (int64_t begin = 0; begin < count; begin += step) {
      chunks_.push_back({variable, begin, std::min(begin + step, count), {}});
    }
    starts_.push_back({static_cast<int64_t>(chunks_.size()),
                       starts_.back().element + count * item_size});
  }

  Wave All() const { return {0, static_cast<int>(starts_.size()) - 1}; }

  // The elements of each variable.
  std::vector<int64_t> Sizes() const {
    std::vector<int64_t> sizes(All().last);
    for (size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = starts_[i + 1].element - starts_[i].element;
    }
    return sizes;
  }

  // A backward pass starts with what the pass before it left in cache.
  template <class Task>
  void Run(ThreadPool& pool, Wave wave, Order order, const Task& task) {
    const Start first = starts_[wave.first], last = starts_[wave.last];
    ParallelFor(pool, last.chunk - first.chunk, last.element - first.element,
                [&](int64_t i) {
                  task(chunks_[order == Order::kForward ? first.chunk + i
                                                        : last.chunk - 1 - i]);
                });
  }

  double Total(int variable, int which = 0) const {
    double total = 0;
    for (int64_t i = starts_[variable].chunk; i < starts_[variable + 1].chunk;
         ++i) {
      total += chunks_[i].sums[which];
    }
    return total;
  }

 private:
  struct Start {
    int64_t chunk, element;
  };
  std::vector<Chunk> chunks_;
  std::vector<Start> starts_{{0, 0}};
};

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_CHUNKS_H_
