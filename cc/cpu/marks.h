// Finding the few rows that are marked among many.
#ifndef TFO_CC_CPU_MARKS_H_
#define TFO_CC_CPU_MARKS_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cc/cpu/chunks.h"
#include "cc/work.h"

namespace tfo::cpu {

// Calls body(row) for each marked row of [begin, end), ascending.
template <class Body>
void ForEachMark(const bool* marks, int64_t begin, int64_t end, Body body) {
  while (begin < end) {
    const void* found = std::memchr(marks + begin, 1, end - begin);
    if (found == nullptr) return;
    begin = static_cast<const bool*>(found) - marks;
    body(begin++);
  }
}

template <class Body>
void ForEachMark(const Indices& marks, Body body) {
  ForEachMark(static_cast<const bool*>(marks.data), 0, marks.count, body);
}

// Clears the marks of [begin, end). For each row that had one it calls
// prefetch(row), and body(row) when kAhead more rows have been found.
template <int kAhead, class Prefetch, class Body>
void TakeMarks(bool* marks, int64_t begin, int64_t end, Prefetch prefetch,
               Body body) {
  int64_t waiting[kAhead];
  int64_t found = 0;
  ForEachMark(marks, begin, end, [&](int64_t row) {
    marks[row] = false;
    prefetch(row);
    int64_t& oldest = waiting[found % kAhead];
    if (found >= kAhead) body(oldest);
    oldest = row;
    ++found;
  });
  std::for_each_n(waiting, std::min<int64_t>(found, kAhead), body);
}

// In elements. Few rows are marked, so a row is far less work than its size.
inline int64_t CostOfScanningRow(int64_t row_size) {
  constexpr int64_t kRowsPerMark = 64;
  return CeilDiv(row_size, kRowsPerMark);
}

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_MARKS_H_
