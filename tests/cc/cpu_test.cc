// The CPU back end without TensorFlow, on every instruction set that this
// processor has. Each array is an allocation of its own, for the sanitizers.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <string>

#include "cc/cpu/instruction_sets.h"
#include "cc/cpu/own_threads.h"
#include "cc/cpu/run.h"

namespace tfo {
namespace {

using Floats = std::vector<float>;

int failures = 0;
std::string context;

void Expect(bool condition, const char* claim) {
  if (condition) return;
  std::printf("FAILED: %s (%s)\n", claim, context.c_str());
  ++failures;
}

bool Close(const Floats& a, const Floats& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](float x, float y) { return std::abs(x - y) <= 1e-5f; });
}

// Sixteenths, whose sums are exact.
Floats Random(int64_t size, std::minstd_rand& random) {
  Floats values(size);
  for (float& x : values)
    x = (4 + random() % 28) / (random() % 2 ? 16.0f : -16.0f);
  return values;
}

struct Shape {
  int64_t rows, height,
      width;  // A matrix has `rows` 0 and lists its own lines.
  int64_t table_rows() const { return rows > 0 ? rows : height; }
  int64_t row_size() const { return rows > 0 ? height * width : width; }
  int64_t size() const { return table_rows() * row_size(); }
};

struct Table {
  Shape shape;
  Floats weights, gradient;
  std::vector<int64_t> indices;
  float first_state = 0;
  std::vector<int64_t> bags = {};
};

enum class State { kPlain, kFactored, kRowwise, kBfloat16 };

// Makes two steps with every optional slot, and returns each table's weights.
// `last_state` gets the last number of every slot.
std::vector<Floats> Train(int rule_index, State state, Mode mode,
                          std::vector<Table> tables, int threads,
                          Floats* last_state = nullptr) {
  static const std::map<std::string, double> kValues{
      {"sma_threshold", 4},
      {"total_steps", 0},
      {"epsilon", 1e-6},
      {"learning_rate_power", -0.5},
      {"epsilon_1", 1e-30}};
  static const double kOther = 0.5, kRate = 0.125;
  const RuleSpec& rule = AllRules::kSpecs[rule_index];
  const std::vector<double> decays(tables.size(), 0), scales(tables.size(), 1);
  const bool skip = false;
  int64_t step = 0;
  call::Apply call;
  call.rule_index = rule_index;
  call.scalars = {&step,         &kRate,     {},   decays.data(),
                  scales.data(), &kInfinity, &skip};
  for (int k = 0; k < rule.hyperparameters.size(); ++k) {
    const auto found = kValues.find(rule.hyperparameters[k].name);
    call.scalars.hyperparameters[k] =
        found == kValues.end() ? &kOther : &found->second;
  }
  for (int k = 0; k < rule.options.size(); ++k)
    call.options[k] = rule.options[k].default_value;
  call.mode = mode;
  call.factored = state == State::kFactored;
  call.rowwise = state == State::kRowwise;
  call.bfloat16_state = state == State::kBfloat16;

  std::deque<Floats> slots;
  std::deque<std::vector<uint16_t>> narrow_slots;
  for (Table& table : tables) {
    const Shape& shape = table.shape;
    Variable& variable = call.variables.emplace_back();
    variable.weights = table.weights.data();
    variable.size = shape.size();
    variable.num_rows = shape.table_rows();
    variable.height = shape.height;
    variable.width = shape.width;
    variable.gradient = {table.gradient.data(), shape.size(), {}};
    if (mode != Mode::kDense) {
      variable.gradient.row_size = shape.row_size();
      variable.gradient.indices = {table.indices.data(),
                                   static_cast<int64_t>(table.indices.size()),
                                   true, shape.table_rows()};
      if (!table.bags.empty()) variable.gradient.bags = table.bags.data();
    }
    for (int k = 0; k < rule.slots.size(); ++k) {
      const Extent kind = AsCalled(rule.slots[k], call.rowwise, false).extent;
      if (call.factored ? k == Adafactor::kV : LeastRank(kind) == 2) continue;
      if (call.bfloat16_state) {
        variable.slots[k] = narrow_slots.emplace_back(shape.size()).data();
        continue;
      }
      const int64_t lines = std::max<int64_t>(shape.rows, 1) * shape.height;
      const int64_t size = kind == Extent::kTableRow    ? shape.table_rows()
                           : kind == Extent::kMatrixRow ? lines
                           : kind == Extent::kMatrixColumn
                               ? std::max<int64_t>(shape.rows, 1) * shape.width
                               : shape.size();
      variable.slots[k] = slots.emplace_back(size, table.first_state).data();
    }
  }
  cpu::OwnThreads pool(threads);
  while (++step <= 2) {
    for (const bool dry_run : {true, false}) {
      call.dry_run = dry_run;
      cpu::Run(call, pool);
    }
  }
  for (const Floats& slot : slots) {
    if (last_state != nullptr) last_state->push_back(slot.back());
  }
  std::vector<Floats> weights;
  for (Table& table : tables) weights.push_back(std::move(table.weights));
  return weights;
}

// Every row is listed, some twice.
Table ListedTable(Shape shape, std::minstd_rand& random) {
  Table table{shape, Random(shape.size(), random), {}, {}};
  for (int64_t i = 0; i < shape.table_rows() * 5 / 4; ++i)
    table.indices.push_back(i % shape.table_rows());
  std::shuffle(table.indices.begin(), table.indices.end(), random);
  table.gradient = Random(table.indices.size() * shape.row_size(), random);
  return table;
}

// Around the edges of vectors, tiles and chunks.
std::vector<Table> ListedTables() {
  std::minstd_rand random;
  std::vector<Table> tables;
  for (const Shape shape : {Shape{0, 1, 1},
                            {0, 0, 3},
                            {0, 7, 17},
                            {0, 35, 4099},
                            {0, 4099, 9},
                            {5, 66, 15},
                            {3, 259, 17},
                            {1100, 1, 1},
                            {300, 3, 2},
                            {70, 1, 9},
                            {40, 8, 8},
                            {0, 2, 16385}}) {
    tables.push_back(ListedTable(shape, random));
  }
  return tables;
}

std::vector<Table> Densified(std::vector<Table> tables) {
  for (Table& table : tables) {
    const int64_t row_size = table.shape.row_size();
    Floats sums(table.shape.size());
    for (size_t i = 0; i < table.gradient.size(); ++i)
      sums[table.indices[i / row_size] * row_size + i % row_size] +=
          table.gradient[i];
    table.gradient = sums;
  }
  return tables;
}

// Only row 0 is listed.
std::vector<Table> Thinned(std::vector<Table> tables) {
  for (Table& table : tables)
    std::fill(table.indices.begin(), table.indices.end(), 0);
  return tables;
}

void TestRule(int rule, State state) {
  const std::vector<Table> listed = ListedTables(), thin = Thinned(listed);
  const auto dense = Train(rule, state, Mode::kDense, Densified(listed), 1);
  Expect(dense == Train(rule, state, Mode::kDense, Densified(listed), 3),
         "threads change no bit");
  const auto all_rows = Train(rule, state, Mode::kLazy, listed, 4);
  const auto lazy = Train(rule, state, Mode::kLazy, thin, 2);
  const auto sparse = Train(rule, state, Mode::kSparse, thin, 3);
  const auto thin_dense = Train(rule, state, Mode::kDense, Densified(thin), 2);
  for (size_t i = 0; i < listed.size(); ++i) {
    const Floats& start = listed[i].weights;
    if (start.empty()) continue;
    Expect(dense[i] != start && lazy[i] != start, "the weights move");
    Expect(Close(all_rows[i], dense[i]), "lazy with every row listed is dense");
    Expect(Close(sparse[i], thin_dense[i]), "sparse is dense with zeros");
  }
}

// With state that is not zero, the default mode changes every row, except
// in Adagrad.
void TestOtherRows(int rule, State state) {
  std::minstd_rand random;
  const Shape shape{5, 9, 15};
  const int64_t row = shape.row_size();
  const Table table{
      shape, Random(shape.size(), random), Random(row, random), {0}, 0.25f};
  for (const Mode mode : {Mode::kLazy, Mode::kSparse}) {
    Floats last;
    const Floats weights = Train(rule, state, mode, {table}, 1, &last)[0];
    const bool kept = last == Floats(last.size(), table.first_state) &&
                      std::equal(weights.begin() + row, weights.end(),
                                 table.weights.begin() + row);
    const bool rests =
        AllRules::kSpecs[rule].name == std::string(Adagrad::kName);
    Expect(kept == (mode == Mode::kLazy || rests),
           "lazy mode alone leaves other rows");
  }
}

// Enough indices for several threads to sort, some of them in one long run.
void TestManyBags() {
  std::minstd_rand random;
  const Shape shape{0, 50000, 3};
  constexpr int64_t kBags = 101, kIndices = 70001;
  Table pooled{
      shape, Random(shape.size(), random), Random(kBags * 3, random), {}};
  Table expanded{shape, pooled.weights, {}, {}};
  for (int64_t i = 0; i < kIndices; ++i) {
    pooled.indices.push_back(i % 2 ? 20000 : random() % shape.height);
    const int64_t bag = pooled.bags.emplace_back(random() % kBags);
    expanded.gradient.insert(expanded.gradient.end(), &pooled.gradient[bag * 3],
                             &pooled.gradient[bag * 3] + 3);
  }
  expanded.indices = pooled.indices;
  for (const int rule : {0, kNumRules - 1}) {
    const auto wanted = Train(rule, State::kPlain, Mode::kLazy, {expanded}, 1);
    Expect(Train(rule, State::kPlain, Mode::kLazy, {pooled}, 4) == wanted,
           "bags sorted by four threads are their rows sorted by one");
  }
}

void TestWorkedExample() {
  // With a gradient of 1 and -1, LAMB's update is 1 and -1 too, and its length
  // a share of the weights'.
  Floats wanted{3, 4};
  for (int step = 0; step < 2; ++step) {
    const float move =
        0.125f * std::hypot(wanted[0], wanted[1]) / std::sqrt(2.0f);
    wanted = {wanted[0] - move, wanted[1] + move};
  }
  Expect(Close(Train(0, State::kPlain, Mode::kDense,
                     {{{0, 1, 2}, {3, 4}, {1, -1}, {}}}, 1)[0],
               wanted),
         "LAMB's two steps");
}

// Train's two steps of factored Adafactor, number by number.
Floats FactoredSteps(const Table& table) {
  const auto [stack, height, width] = table.shape;
  const int64_t size = table.shape.size();
  std::vector<double> w(table.weights.begin(), table.weights.end()), m(size),
      update(size), rows(size / width), columns(size / height);
  const auto column = [area = height * width, width = width](int64_t i) {
    return i / area * width + i % width;
  };
  const auto rms = [](const std::vector<double>& x) {
    return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) /
                     x.size());
  };
  for (const double gain : {1.0, std::sqrt(0.5)}) {
    for (double& x : rows) x *= 1 - gain;
    for (double& x : columns) x *= 1 - gain;
    for (int64_t i = 0; i < size; ++i) {
      const double square = table.gradient[i] * table.gradient[i];
      rows[i / width] += gain * (square + 1e-30) / width;
      columns[column(i)] += gain * (square + 1e-30) / height;
    }
    std::vector<double> means(std::max<int64_t>(stack, 1));
    for (size_t i = 0; i < rows.size(); ++i)
      means[i / height] += rows[i] / height;
    for (int64_t i = 0; i < size; ++i) {
      update[i] =
          table.gradient[i] / std::sqrt(rows[i / width] * columns[column(i)] /
                                        means[i / width / height]);
    }
    const double scale =
        0.125 * std::max(rms(w), 0.5) / std::max(rms(update) / 0.5, 1.0);
    for (int64_t i = 0; i < size; ++i) {
      m[i] = 0.5 * m[i] + 0.5 * scale * update[i];
      w[i] -= m[i];
    }
  }
  return {w.begin(), w.end()};
}

// Each width to past the widest vector: in several tiles, in a stack of tiles
// and in batches. So many variables give threads waves of their own.
void TestShortLines(int rule) {
  std::minstd_rand random;
  std::vector<Table> listed;
  for (int64_t width = 1; width <= 18; ++width) {
    for (const Shape shape : {Shape{0, 1, width},
                              {0, 513 + width, width},
                              {2, 1152 / width + 1, width},
                              {3, 1152 / width, width},
                              {37, 2, width},
                              {37, width, 3},
                              {37, 1, 3 * width}}) {
      listed.push_back(ListedTable(shape, random));
    }
  }
  const std::vector<Table> tables = Densified(listed);
  const auto dense = Train(rule, State::kFactored, Mode::kDense, tables, 3);
  Expect(dense == Train(rule, State::kFactored, Mode::kDense, tables, 1) &&
             dense == Train(rule, State::kFactored, Mode::kDense, tables, 8),
         "threads change no bit");
  const auto lazy = Train(rule, State::kFactored, Mode::kLazy, listed, 2);
  for (size_t i = 0; i < tables.size(); ++i) {
    const Floats wanted = FactoredSteps(tables[i]);
    Expect(Close(dense[i], wanted) && Close(lazy[i], wanted),
           "short lines follow the formula");
  }
}

template <class Stored>
void TestNormsAndLookahead(Dtype dtype, Stored one, Stored two) {
  constexpr int64_t kRows = 30001, kWidth = 7;
  using State =
      std::conditional_t<std::is_same_v<Stored, double>, double, float>;
  cpu::OwnThreads pool(3);
  std::vector<Stored> fast(kRows * kWidth, two);
  const std::vector<int32_t> ids{kRows - 1, 0, 0};
  const Indices indices{ids.data(), 3, false, kRows};
  double norms[2];
  cpu::Run(
      call::SquaredNorms{
          dtype, false, {{fast.data(), kRows * kWidth, {}}}, norms},
      pool);
  cpu::Run(
      call::SquaredNorms{
          dtype, true, {{fast.data(), kWidth, indices}}, norms + 1},
      pool);
  Expect(norms[0] == 4 * kRows * kWidth && norms[1] == 20 * kWidth,
         "squared norms");

  std::vector<State> sums(kWidth);
  cpu::Run(call::BagSums{dtype, fast.data(), kWidth, indices, 1, 3, nullptr,
                         sums.data()},
           pool);
  Expect(sums == std::vector<State>(kWidth, 6), "the sum of a bag");

  std::vector<State> slow(fast.size());
  const auto touched = std::make_unique<bool[]>(kRows);
  const double half = 0.5;
  bool started = false;
  call::Lookahead call{false,
                       dtype,
                       {{fast.data(), slow.data(), kRows * kWidth,
                         touched.get(), kRows, &started, false, indices}},
                       {}};
  cpu::Run(call, pool);
  Expect(started && slow == std::vector<State>(fast.size(), 2),
         "the slow copy");
  std::fill(fast.begin(), fast.end(), Stored{0});
  call.is_sync = true;
  const int64_t step = 1;
  call.scalars.step = &step;
  call.scalars.slow_step_size = &half;
  cpu::Run(call, pool);
  Expect(std::count(fast.begin(), fast.end(), one) == 2 * kWidth &&
             fast.back() == one && !touched[0],
         "a sync of marked rows");
  call.pairs[0].touched = nullptr;
  cpu::Run(call, pool);
  Expect(fast == std::vector<Stored>(fast.size(), one), "a sync of all rows");
}

}  // namespace
}  // namespace tfo

int main() {
  using namespace tfo;
  for (const std::string& name : cpu::SupportedInstructionSets()) {
    context = name;
    Expect(cpu::TfoUseInstructionSet(name.c_str()),
           "the instruction set is there");
    TestWorkedExample();
    TestManyBags();
    TestNormsAndLookahead<float>(Dtype::kFloat32, 1, 2);
    TestNormsAndLookahead<double>(Dtype::kFloat64, 1, 2);
    TestNormsAndLookahead<uint16_t>(Dtype::kBfloat16, 0x3f80, 0x4000);
    TestNormsAndLookahead<uint16_t>(Dtype::kFloat16, 0x3c00, 0x4000);
    for (int rule = 0; rule < kNumRules; ++rule) {
      context = name + ", " + AllRules::kSpecs[rule].name;
      for (const auto test : {TestRule, TestOtherRows}) {
        test(rule, State::kPlain);
        if (AllRules::kSpecs[rule].has_row_stage) test(rule, State::kRowwise);
        if (AllRules::kSpecs[rule].name == std::string(Adafactor::kName))
          test(rule, State::kFactored);
      }
      TestRule(rule, State::kBfloat16);
      if (AllRules::kSpecs[rule].name == std::string(Adafactor::kName))
        TestShortLines(rule);
    }
  }
  return failures > 0;
}
