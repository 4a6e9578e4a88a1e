// Runs a rule whose state is not factored: in one pass, or in two if it needs
// norms.
#ifndef TFO_CC_CPU_ELEMENTWISE_H_
#define TFO_CC_CPU_ELEMENTWISE_H_

#include <vector>

#include "cc/cpu/walks.h"
#include "cc/cpu/waves.h"

namespace tfo::cpu::TFO_ISA {

template <class Rule, class Walk>
class ElementwiseUpdate {
  using T = typename Walk::T;

 public:
  explicit ElementwiseUpdate(const Work<T>& work)
      : work_(work), coefficients_(work.call), scales_(work.rows.size()) {
    for (size_t i = 0; i < work.rows.size(); ++i) Walk::Cut(work, i, chunks_);
  }

  void Run(ThreadPool& pool) {
    if constexpr (Rule::kUsesNorms) {
      Waves(chunks_.Sizes(), pool).Run([&](ThreadPool& threads, Wave wave) {
        RunTwoPasses(threads, wave);
      });
    } else {
      chunks_.Run(pool, chunks_.All(), Order::kForward,
                  [&](const Chunk& chunk) { Apply(chunk, 0); });
    }
  }

 private:
  bool Exempt(int i) const { return work_.call.variables[i].exempt; }

  double Scale(int i, double weight_squares, double update_squares) const {
    const Totals<double> totals{weight_squares, update_squares,
                                static_cast<double>(work_.Covered(i))};
    return Rule::Scale(coefficients_.exact(i), OptionsOf<Rule>(work_.call),
                       totals, Exempt(i));
  }

  void RunTwoPasses(ThreadPool& pool, Wave wave) {
    chunks_.Run(pool, wave, Order::kForward, [&](Chunk& chunk) {
      Measure(chunk);
      // With no norms to wait for, finish while the chunk is in cache.
      if (Exempt(chunk.variable)) Apply(chunk, Scale(chunk.variable, 0, 0));
    });
    for (int i = wave.first; i < wave.last; ++i) {
      scales_[i] = Scale(i, chunks_.Total(i, 0), chunks_.Total(i, 1));
    }
    chunks_.Run(pool, wave, Order::kBackward, [&](const Chunk& chunk) {
      if (!Exempt(chunk.variable)) Apply(chunk, scales_[chunk.variable]);
    });
  }

  TFO_KERNEL void Measure(Chunk& chunk) const {
    const auto c = coefficients_.rounded(chunk.variable);
    double weight_squares = 0, update_squares = 0;
    const auto measure = [&](const Stretch& stretch, const auto& streams) {
      const auto sums =
          SumEach<T, Walk::kInPairs>(stretch.size, [&](auto lanes, int64_t i) {
            const auto element = streams.At(lanes, i);
            const auto [w, u] = Rule::Measure(c.For(lanes), element);
            return std::array{w * w, u * u};
          });
      weight_squares += sums[0];
      update_squares += sums[1];
    };
    Walk::template Visit<true>(work_, chunk, c, 0, measure);
    chunk.sums[0] = weight_squares;
    chunk.sums[1] = update_squares;
  }

  TFO_KERNEL void Apply(const Chunk& chunk, double scale) const {
    const auto c = coefficients_.rounded(chunk.variable);
    const auto apply = [&](const Stretch& stretch, const auto& streams) {
      if constexpr (!Rule::kMovesUnlistedRows) {
        if (!stretch.listed()) {
          return ForEach<T, Walk::kInPairs>(
              stretch.size, [&](auto lanes, int64_t i) {
                const auto element = streams.At(lanes, i);
                Rule::Advance(c.For(lanes), element);
              });
        }
      }
      ForEach<T, Walk::kInPairs>(stretch.size, [&](auto lanes, int64_t i) {
        const auto element = streams.At(lanes, i);
        Rule::Apply(c.For(lanes), element);
      });
    };
    Walk::template Visit<!Rule::kUsesNorms>(work_, chunk, c, scale, apply);
  }

  const Work<T> work_;
  const Coefficients<Rule, T> coefficients_;
  Chunks chunks_;
  std::vector<double> scales_;
};

}  // namespace tfo::cpu::TFO_ISA

#endif  // TFO_CC_CPU_ELEMENTWISE_H_
