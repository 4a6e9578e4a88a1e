#include "cc/cpu/sorted_indices.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cc/cpu/marks.h"
#include "cc/cpu/parallel.h"

namespace tfo::cpu {
namespace {

constexpr int64_t kShortestSlice = 16384;
constexpr int kKeysPerLine = 8;

int BitsOf(uint64_t x) { return 64 - __builtin_clzll(x | 1); }

// No more buckets than pay off.
int WidestDigit(int64_t count) { return std::clamp(BitsOf(count), 4, 11); }

int64_t CountOf(const Indices& indices) {
  if (!indices.are_marks) return indices.count;
  int64_t count = 0;
  ForEachMark(indices, [&](int64_t) { ++count; });
  return count;
}

}  // namespace

SortedIndices::SortedIndices(const Gradient& gradient, int threads)
    : indices_(gradient.indices),
      order_(gradient.order),
      bags_(gradient.bags),
      count_(CountOf(indices_)),
      slices_(std::clamp<int64_t>(
          std::min<int64_t>(threads, count_ / kShortestSlice), 1, kMaxSlices)),
      storage_(new int64_t[(bags_ ? 4 : 3) * count_ + 1 +
                           (slices_ << WidestDigit(count_))]),
      ids_(storage_.get()),
      positions_(ids_ + count_),
      starts_(positions_ + count_),
      sources_(starts_ + count_ + 1),
      buckets_(sources_ + (bags_ ? count_ : 0)) {}

template <class Task>
void SortedIndices::ForEachSlice(ThreadPool& pool, const Task& task) const {
  if (slices_ == 1) return task(0);
  ParallelFor(pool, slices_, INT64_MAX, task);
}

void SortedIndices::Sort(ThreadPool& pool) {
  if (indices_.are_marks) return ListMarks();
  const Indices indices = indices_;
  const auto entry = [=](int64_t i) { return std::pair(indices[i], i); };
  if (order_ != nullptr) {
    std::copy_n(order_, count_, positions_);
    return FindRows(pool, entry);
  }
  const int position_bits = BitsOf(count_);
  uint64_t used_in[kMaxSlices];
  // An id and its position travel as one number, which halves the traffic.
  ForEachSlice(pool, [&](int slice) {
    int64_t* const keys = positions_;
    uint64_t used = 0;
    for (int64_t i = SliceStart(slice), end = SliceStart(slice + 1); i < end;
         ++i) {
      const uint64_t id = indices[i];
      keys[i] = id << position_bits | i;
      used |= id;
    }
    used_in[slice] = used;
  });
  const int id_bits = BitsOf(*std::max_element(used_in, used_in + slices_));
  if (id_bits + position_bits < 64) {
    SortByBits(pool, position_bits, id_bits);
    const int64_t mask = (int64_t{1} << position_bits) - 1;
    FindRows(pool, [=](int64_t key) {
      return std::pair(key >> position_bits, key & mask);
    });
  } else {
    std::iota(positions_, positions_ + count_, int64_t{0});
    std::sort(positions_, positions_ + count_,
              [&](int64_t a, int64_t b) { return entry(a) < entry(b); });
    FindRows(pool, entry);
  }
}

void SortedIndices::ListMarks() {
  ForEachMark(indices_, [&](int64_t id) {
    ids_[num_rows_] = positions_[num_rows_] = id;
    ++num_rows_;
  });
  std::iota(starts_, starts_ + count_ + 1, int64_t{0});
}

// A stable radix sort of `positions_`, which may change places with `ids_`.
void SortedIndices::SortByBits(ThreadPool& pool, int first_bit, int num_bits) {
  const int widest = WidestDigit(count_);
  const int passes = (num_bits + widest - 1) / widest;
  const int digit_bits = (num_bits + passes - 1) / passes;
  const int digits = 1 << digit_bits;
  for (int pass = 0; pass < passes; ++pass) {
    const int shift = first_bit + pass * digit_bits;
    // Calls body(key, the slice's bucket for its digit).
    const auto for_each_key = [&](auto body) {
      ForEachSlice(pool, [=](int slice) {
        int64_t* const buckets = buckets_ + slice * digits;
        const int64_t* const end = positions_ + SliceStart(slice + 1);
        for (const int64_t* key = positions_ + SliceStart(slice); key < end;
             ++key) {
          body(*key, buckets[*key >> shift & (digits - 1)]);
        }
      });
    };
    std::fill_n(buckets_, slices_ * digits, 0);
    for_each_key([](int64_t, int64_t& count) { ++count; });
    int64_t start = 0;
    for (int digit = 0; digit < digits; ++digit) {
      for (int slice = 0, slices = slices_; slice < slices; ++slice) {
        start += std::exchange(buckets_[slice * digits + digit], start);
      }
    }
    for_each_key([to = ids_](int64_t key, int64_t& next) {
      // The processor cannot follow so many buckets.
      __builtin_prefetch(to + next + kKeysPerLine, /*write=*/1);
      to[next++] = key;
    });
    std::swap(positions_, ids_);
  }
}

template <class Decode>
void SortedIndices::FindRows(ThreadPool& pool, Decode decode) {
  int64_t* const keys = positions_;
  const auto id_of = [=](int64_t key) { return decode(key).first; };
  // No row lies in two slices.
  int64_t borders[kMaxSlices + 1] = {0}, rows_before[kMaxSlices + 1] = {0};
  for (int slice = 1; slice <= slices_; ++slice) {
    int64_t* const start = keys + SliceStart(slice);
    const auto goes_on = [&](int64_t key) {
      return id_of(key) == id_of(start[-1]);
    };
    borders[slice] = std::partition_point(start, keys + count_, goes_on) - keys;
  }
  if (slices_ > 1) {
    ForEachSlice(pool, [&](int slice) {
      const int64_t first = borders[slice], end = borders[slice + 1];
      int64_t rows = first < end;
      for (int64_t i = first + 1; i < end; ++i) {
        rows += id_of(keys[i]) != id_of(keys[i - 1]);
      }
      rows_before[slice + 1] = rows;
    });
    std::partial_sum(rows_before, rows_before + slices_, rows_before);
  }
  starts_[0] = 0;
  ForEachSlice(pool, [&](int slice) {
    int64_t *const ids = ids_, *const ends = starts_ + 1;
    const int64_t first = borders[slice], end = borders[slice + 1];
    int64_t row = rows_before[slice] - 1, previous = 0;
    for (int64_t i = first; i < end; ++i) {
      const auto [id, position] = decode(keys[i]);
      row += (i == first) | (id != previous);
      keys[i] = position;
      ids[row] = previous = id;
      ends[row] = i + 1;
    }
    if (bags_ != nullptr) {
      std::transform(
          keys + first, keys + end, sources_ + first,
          [bags = bags_](int64_t position) { return bags[position]; });
    }
    if (slice == slices_ - 1) num_rows_ = row + 1;
  });
}

}  // namespace tfo::cpu
