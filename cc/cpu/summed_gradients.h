// Gradients as distinct rows.
#ifndef TFO_CC_CPU_SUMMED_GRADIENTS_H_
#define TFO_CC_CPU_SUMMED_GRADIENTS_H_

#include <memory>
#include <vector>

#include "cc/cpu/chunks.h"
#include "cc/cpu/loops.h"
#include "cc/cpu/runs.h"
#include "cc/cpu/sorted_indices.h"

namespace tfo::cpu::TFO_ISA {

// Dense rows keep their type. Sparse rows have the repeats of an index summed
// in the order given, and have the type of the arithmetic.
class SummedGradients {
 public:
  SummedGradients(Dtype dtype, bool sparse, std::vector<Gradient> gradients,
                  ThreadPool& pool)
      : gradients_(std::move(gradients)) {
    rows_.reserve(gradients_.size());
    if (sparse) {
      Sort(pool);
      WithType(dtype, [&](auto type) { SumRepeats<decltype(type)>(pool); });
      return;
    }
    static constexpr int64_t kOnlyRow = 0;
    for (const Gradient& gradient : gradients_) {
      rows_.push_back({&kOnlyRow, &gradient.values, 1, gradient.row_size});
    }
  }

  const std::vector<Rows>& rows() const { return rows_; }

 private:
  struct Table {
    SortedIndices sorted;
    std::unique_ptr<const void*[]> row_gradients;
    std::vector<int64_t> rows_to_sum;
    std::unique_ptr<char[]> sums;
  };

  void Sort(ThreadPool& pool) {
    constexpr int64_t kElementsPerIndex = 8;  // Of about the same cost.
    int64_t total = 0;
    for (const Gradient& gradient : gradients_) {
      tables_.push_back({SortedIndices(gradient.indices), {}, {}, {}});
      total += gradient.indices.count;
    }
    ParallelFor(pool, tables_.size(), total * kElementsPerIndex,
                [&](int64_t i) { tables_[i].sorted.Sort(); });
  }

  // A row that occurs once is read where it is, if it has the right type.
  template <class G>
  void SumRepeats(ThreadPool& pool) {
    using T = Compute<G>;
    Chunks chunks;
    for (size_t i = 0; i < tables_.size(); ++i) {
      Table& table = tables_[i];
      const G* values = static_cast<const G*>(gradients_[i].values);
      const int64_t row_size = gradients_[i].row_size;
      const int64_t count = row_size > 0 ? table.sorted.num_rows() : 0;
      table.row_gradients.reset(new const void*[count]);
      for (int64_t row = 0; row < count; ++row) {
        if (std::is_same_v<G, T> && table.sorted.occurrences(row) == 1) {
          table.row_gradients[row] =
              values + *table.sorted.positions(row) * row_size;
        } else {
          table.rows_to_sum.push_back(row);
        }
      }
      const int64_t num_sums = table.rows_to_sum.size();
      table.sums.reset(new char[num_sums * row_size * sizeof(T)]);
      const int64_t terms = gradients_[i].indices.count - count + num_sums;
      chunks.Add(num_sums, num_sums > 0 ? terms / num_sums * row_size : 1);
      rows_.push_back(
          {table.sorted.row_ids(), table.row_gradients.get(), count, row_size});
    }
    chunks.Run(pool, chunks.All(), Order::kForward,
               [&](const Chunk& chunk) { SumRows<G>(chunk); });
  }

  template <class G>
  TFO_KERNEL void SumRows(const Chunk& chunk) {
    using T = Compute<G>;
    Table& table = tables_[chunk.variable];
    const G* values = static_cast<const G*>(gradients_[chunk.variable].values);
    const int64_t row_size = gradients_[chunk.variable].row_size;
    const int64_t* positions_end =
        table.sorted.positions(table.sorted.num_rows());
    for (int64_t k = chunk.begin; k < chunk.end; ++k) {
      const int64_t row = table.rows_to_sum[k];
      T* sum = reinterpret_cast<T*>(table.sums.get()) + k * row_size;
      table.row_gradients[row] = sum;
      const int64_t* first = table.sorted.positions(row);
      const int64_t* last = first + table.sorted.occurrences(row);
      for (const int64_t* at = first; at < last; ++at) {
        if (positions_end - at > kPrefetchRowsAhead) {
          PrefetchRow(values + at[kPrefetchRowsAhead] * row_size, row_size);
        }
        const G* term = values + *at * row_size;
        ForEach<T>(row_size, [&](auto lanes, int64_t i) {
          using V = decltype(lanes);
          const V x = Load<V>(term + i);
          Store(at == first ? x : Load<V>(sum + i) + x, sum + i);
        });
      }
    }
  }

  const std::vector<Gradient> gradients_;
  std::vector<Table> tables_;
  std::vector<Rows> rows_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_SUMMED_GRADIENTS_H_
