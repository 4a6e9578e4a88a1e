// Bare threaded loops that move a rule's bytes and compute next to nothing.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#define WIDEST __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST
#endif

namespace {

using In = const float* __restrict;
using Out = float* __restrict;

// One pass over [0, n). Its name says what it reads and what it also writes.
WIDEST float Read1(In a, int64_t n) {
  constexpr int kLanes = 32;
  float sums[kLanes] = {};
  for (int64_t i = 0; i + kLanes <= n; i += kLanes) {
    for (int k = 0; k < kLanes; ++k) sums[k] += a[i + k];
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  return total;
}
WIDEST void Write1(Out a, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += 1;
}
WIDEST void Write2(Out a, Out b, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += 1, b[i] += 1;
}
WIDEST void Write3(Out a, Out b, Out c, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += 1, b[i] += 1, c[i] += 1;
}
WIDEST void Read1Write1(In g, Out a, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += g[i];
}
WIDEST void Read2Write1(In g, In h, Out a, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += g[i] - h[i];
}
WIDEST void Read1Write2(In g, Out a, Out b, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += g[i], b[i] += g[i];
}
WIDEST void Read2Write2(In g, In h, Out a, Out b, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += g[i], b[i] += h[i];
}
WIDEST void Read1Write3(In g, Out a, Out b, Out c, int64_t n) {
  for (int64_t i = 0; i < n; ++i) a[i] += g[i], b[i] += g[i], c[i] += g[i];
}

std::atomic<float> sink;

bool Pass(int reads, int writes, float* const* x, int64_t at, int64_t n) {
  float *a = x[0] + at, *b = x[1] + at, *c = x[2] + at, *d = x[3] + at;
  switch (reads * 10 + writes) {
    case 1:
      return Write1(a, n), true;
    case 2:
      return Write2(a, b, n), true;
    case 3:
      return Write3(a, b, c, n), true;
    case 10:
      return sink = Read1(a, n), true;
    case 11:
      return Read1Write1(a, b, n), true;
    case 12:
      return Read1Write2(a, b, c, n), true;
    case 13:
      return Read1Write3(a, b, c, d, n), true;
    case 21:
      return Read2Write1(a, b, c, n), true;
    case 22:
      return Read2Write2(a, b, c, d, n), true;
  }
  return false;
}

// Calls body(begin, size) for each block of [0, count).
template <class Body>
void InBlocks(int64_t count, int64_t block, int num_threads, Body body) {
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    for (int64_t at; (at = next.fetch_add(block)) < count;) {
      body(at, std::min(block, count - at));
    }
  };
  std::vector<std::thread> helpers;
  for (int i = 1; i < num_threads && i * block < count; ++i) {
    helpers.emplace_back(work);
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace

// Reads the first `reads` of four arrays, and reads and writes the next
// `writes`. Returns false if there is no such loop.
extern "C" bool MoveBytes(int reads, int writes, float* const* arrays,
                          int64_t size, int num_threads) {
  std::atomic<bool> known{true};
  InBlocks(size, 1 << 18, num_threads, [&](int64_t at, int64_t n) {
    if (!Pass(reads, writes, arrays, at, n)) known = false;
  });
  return known;
}

// Reads row positions[i] of `gradient`, and reads and writes row ids[i] of
// one to three tables. The ids are sorted, and a repeat does not go to the
// tables again.
extern "C" void MoveRows(float* const* tables, const float* gradient,
                         const int64_t* ids, const int64_t* positions,
                         int64_t count, int64_t width, int num_tables,
                         int num_threads) {
  constexpr int64_t kRowsAhead = 8, kFloatsPerLine = 16;
  const auto prefetch = [=](const float* row) __attribute__((always_inline)) {
    for (int64_t j = 0; j < width; j += kFloatsPerLine)
      __builtin_prefetch(row + j);
  };
  InBlocks(count, 256, num_threads, [&](int64_t at, int64_t n) {
    std::vector<float> repeats(width);
    for (int64_t i = at; i < at + n; ++i) {
      const int64_t ahead = std::min(i + kRowsAhead, count - 1);
      prefetch(gradient + positions[ahead] * width);
      if (ahead > 0 && ids[ahead] != ids[ahead - 1]) {
        for (int k = 0; k < num_tables; ++k) {
          prefetch(tables[k] + ids[ahead] * width);
        }
      }
      const float* g = gradient + positions[i] * width;
      const int64_t row = ids[i] * width;
      if (i > 0 && ids[i] == ids[i - 1]) {
        Read1Write1(g, repeats.data(), width);
      } else if (num_tables == 1) {
        Read1Write1(g, tables[0] + row, width);
      } else if (num_tables == 2) {
        Read1Write2(g, tables[0] + row, tables[1] + row, width);
      } else {
        Read1Write3(g, tables[0] + row, tables[1] + row, tables[2] + row,
                    width);
      }
    }
  });
}
