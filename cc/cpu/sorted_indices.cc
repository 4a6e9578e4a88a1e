#include "cc/cpu/sorted_indices.h"

#include <algorithm>
#include <utility>

namespace tfo::cpu {
namespace {

constexpr int kMaxDigitBits = 12;

}  // namespace

SortedIndices::SortedIndices(const Indices& indices)
    : indices_(indices), storage_(new int64_t[4 * (indices.count + 1)]) {}

void SortedIndices::Sort() {
  const int64_t count = indices_.count;
  int64_t* ids = storage_.get();
  int64_t* positions = ids + count + 1;
  int64_t* spare_ids = positions + count + 1;
  int64_t* spare_positions = spare_ids + count + 1;

  uint64_t used_bits = 1;
  for (int64_t i = 0; i < count; ++i) {
    ids[i] = indices_[i];
    positions[i] = i;
    used_bits |= ids[i];
  }

  // A radix sort from the lowest digit, with no more buckets than pay off.
  const int key_bits = 64 - __builtin_clzll(used_bits);
  const int widest =
      std::clamp(64 - __builtin_clzll(count | 1), 4, kMaxDigitBits);
  const int passes = (key_bits + widest - 1) / widest;
  const int digit_bits = (key_bits + passes - 1) / passes;
  const int buckets = 1 << digit_bits;
  for (int pass = 0; pass < passes; ++pass) {
    const auto digit = [=](uint64_t id) {
      return (id >> (pass * digit_bits)) & (buckets - 1);
    };
    int64_t next[1 << kMaxDigitBits];
    std::fill_n(next, buckets, 0);
    for (int64_t i = 0; i < count; ++i) ++next[digit(ids[i])];
    for (int64_t bucket = 0, start = 0; bucket < buckets; ++bucket) {
      start += std::exchange(next[bucket], start);
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t to = next[digit(ids[i])]++;
      spare_ids[to] = ids[i];
      spare_positions[to] = positions[i];
    }
    std::swap(ids, spare_ids);
    std::swap(positions, spare_positions);
  }

  ids_ = spare_ids;
  starts_ = spare_positions;
  positions_ = positions;
  int64_t rows = 0;
  for (int64_t i = 0; i < count; ++i) {
    ids_[rows] = ids[i];
    starts_[rows] = i;
    rows += i == 0 || ids[i] != ids[i - 1];
  }
  starts_[rows] = count;
  num_rows_ = rows;
}

}  // namespace tfo::cpu
