// The one file that includes CUB, which is slow to compile.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/report.cuh"
#include "cuda/sort.cuh"

namespace tfo::gpu {
namespace {

// A table has a key for each row, and a last one for all that is out of range.
// So its indices keep their range of places in the sorted order.
struct Lookup {
  Indices indices;
  const int64_t* bags;
  const double* bag_weights;
  int64_t num_bags;
  const int64_t* given_order;
  int64_t* wanted_order;
  uint64_t first_key;
  int64_t first_rank, first;

  TFO_DEVICE bool HasBadBag(int64_t position) const {
    return bags != nullptr &&
           (bags[position] < 0 || bags[position] >= num_bags);
  }
  TFO_DEVICE uint64_t Key(int64_t position) const {
    const int64_t index = indices[position];
    const bool kept =
        index >= 0 && index < indices.limit && !HasBadBag(position);
    return first_key + (kept ? index : indices.limit);
  }
};

struct Outcome {
  int count;
  int misordered;  // Then the table lists no row.
};

// Except for `outcomes` and `ranks`, each has an entry for each index.
struct Arrays {
  uint64_t* keys;
  int* order;  // Positions, until RecordRows() puts the bags in their place.
  int* rows_so_far;
  int64_t* ids;
  Places* places;
  Outcome* outcomes;
  int* ranks;
  // If there are bag weights, one of these is not null.
  float* factors;
  double* wide_factors;
};

__device__ int reports_made = 0;

TFO_DEVICE int TableOf(const Table<Lookup>& lookups, int place) {
  return lookups.Find(place, [](const Lookup& lookup) { return lookup.first; });
}

TFO_KERNEL MakeKeys(Table<Lookup> lookups, int total, uint64_t* keys,
                    int* order) {
  const int place = ThreadInGrid();
  if (place >= total) return;
  const Lookup& lookup = lookups[TableOf(lookups, place)];
  order[place] = static_cast<int>(place - lookup.first);
  keys[place] = lookup.Key(place - lookup.first);
}

// Takes the place of MakeKeys and the sort.
TFO_KERNEL FollowOrder(Table<Lookup> lookups, int total, Arrays a) {
  const int place = ThreadInGrid();
  if (place >= total) return;
  const int table = TableOf(lookups, place);
  const Lookup& lookup = lookups[table];
  const int64_t* given = lookup.given_order + (place - lookup.first);
  const auto exists = [&](int64_t position) {
    return position >= 0 && position < lookup.indices.count;
  };
  const int64_t position = exists(given[0]) ? given[0] : 0;
  const uint64_t key = lookup.Key(position);
  a.order[place] = static_cast<int>(position);
  a.keys[place] = key;

  bool follows = exists(given[0]);
  if (place > lookup.first && exists(given[-1])) {
    const uint64_t before = lookup.Key(given[-1]);
    follows &= before < key || (before == key && given[-1] < position);
  }
  if (!follows && atomicAdd(&a.outcomes[table].misordered, 1) == 0 &&
      MayReport(&reports_made)) {
    printf(
        "tf-fused-optimizers: `order` does not sort a variable's indices, so "
        "they are skipped.\n");
  }
}

struct StartsRow {
  const uint64_t* keys;

  TFO_FORMULA int operator()(int place) const {
    return place == 0 || keys[place - 1] != keys[place];
  }
};

TFO_DEVICE void ReportDropped(const Lookup& lookup, int position) {
  if (lookup.HasBadBag(position)) {
    printf(
        "tf-fused-optimizers: bag %lld is out of range for a gradient with "
        "%lld rows, and is skipped.\n",
        static_cast<long long>(lookup.bags[position]),
        static_cast<long long>(lookup.num_bags));
  } else {
    printf(
        "tf-fused-optimizers: index %lld is out of range for a variable with "
        "%lld rows, and is skipped.\n",
        static_cast<long long>(lookup.indices[position]),
        static_cast<long long>(lookup.indices.limit));
  }
}

TFO_KERNEL RecordRows(Table<Lookup> lookups, int total, Arrays a) {
  const int place = ThreadInGrid();
  if (place >= total) return;
  const int table = TableOf(lookups, place);
  const Lookup& lookup = lookups[table];
  if (a.outcomes[table].misordered != 0) return;
  const int own_place = static_cast<int>(place - lookup.first);
  const int position = a.order[place];
  if (lookup.wanted_order != nullptr) lookup.wanted_order[own_place] = position;
  // In sorted order, so that a sum waits for one load before each of its terms.
  if (lookup.bags != nullptr)
    a.order[place] = static_cast<int>(lookup.bags[position]);
  if (lookup.bag_weights != nullptr) {
    const double weight = lookup.bag_weights[position];
    if (a.factors != nullptr) a.factors[place] = static_cast<float>(weight);
    if (a.wide_factors != nullptr) a.wide_factors[place] = weight;
  }
  const int rank = a.rows_so_far[place] - a.rows_so_far[lookup.first];
  const uint64_t key = a.keys[place];
  const int64_t id = key - lookup.first_key;
  const bool in_range = id < lookup.indices.limit;
  const bool is_last = own_place + 1 == lookup.indices.count;

  if (in_range && (own_place == 0 || a.keys[place - 1] != key)) {
    a.ids[lookup.first + rank] = id;
    a.places[lookup.first + rank].begin = own_place;
    if (a.ranks != nullptr) a.ranks[lookup.first_rank + id] = rank;
  }
  if (in_range && (is_last || a.keys[place + 1] != key)) {
    a.places[lookup.first + rank].end = own_place + 1;
  }
  if (is_last) a.outcomes[table].count = in_range ? rank + 1 : rank;
  if (is_last && !in_range && MayReport(&reports_made))
    ReportDropped(lookup, position);
}

// CUB's functions are called twice: first to ask how much scratch they need.
template <class Function>
void WithScratch(Queue& queue, Function function) {
  size_t bytes = 0;
  Check(function(nullptr, bytes, nullptr));
  char* scratch = queue.Allocate<char>(bytes);
  queue.Add([=](cudaStream_t stream) mutable {
    return function(scratch, bytes, stream);
  });
}

void SortKeys(const Table<Lookup>& lookups, int total, uint64_t num_keys,
              const Arrays& a, Queue& queue) {
  uint64_t* keys = queue.Allocate<uint64_t>(total);
  int* order = queue.Allocate<int>(total);
  queue.Launch(MakeKeys, CeilDiv(total, kThreads), lookups, total, keys, order);
  const int bits = 64 - __builtin_clzll(num_keys);
  WithScratch(queue, [=](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, a.keys, order,
                                           a.order, total, 0, bits, stream);
  });
}

void FindRows(const Table<Lookup>& lookups, int total, const Arrays& a,
              Queue& queue) {
  const auto starts = thrust::make_transform_iterator(
      thrust::make_counting_iterator(0), StartsRow{a.keys});
  WithScratch(queue, [=](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, starts, a.rows_so_far,
                                         total, stream);
  });
  queue.Launch(RecordRows, CeilDiv(total, kThreads), lookups, total, a);
}

int* Unranked(int64_t num_rows, Queue& queue) {
  int* ranks = queue.Allocate<int>(num_rows);
  queue.Add([=](cudaStream_t stream) {
    return cudaMemsetAsync(ranks, 0xff, num_rows * sizeof(int), stream);
  });
  return ranks;
}

}  // namespace

std::vector<SortedIndices> Sort(const std::vector<Gradient>& gradients,
                                Dtype factor_dtype, bool with_ranks,
                                const std::vector<int64_t*>& orders,
                                Queue& queue) {
  std::vector<Lookup> lookups;
  Ranges all_places;
  int64_t num_rows = 0;
  bool ordered = true, weighted = false;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Gradient& gradient = gradients[i];
    const Indices indices =
        gradient.row_size > 0 ? gradient.indices : Indices();
    if (indices.count > 0) Ranges::CheckFits(gradient.num_bags);
    // Each table has one key more than it has rows.
    const uint64_t first_key = num_rows + i;
    lookups.push_back({indices, gradient.bags, gradient.bag_weights,
                       gradient.num_bags, gradient.order,
                       orders.empty() ? nullptr : orders[i], first_key,
                       num_rows, all_places.Add(indices.count)});
    num_rows += indices.limit;
    ordered &= gradient.order != nullptr || indices.count == 0;
    weighted |= gradient.bag_weights != nullptr;
  }
  const int total = all_places.total();
  const bool wide = factor_dtype == Dtype::kFloat64;
  const Arrays a{queue.Allocate<uint64_t>(total),
                 queue.Allocate<int>(total),
                 queue.Allocate<int>(total),
                 queue.Allocate<int64_t>(total),
                 queue.Allocate<Places>(total),
                 queue.Upload(std::vector<Outcome>(lookups.size())).entries,
                 with_ranks ? Unranked(num_rows, queue) : nullptr,
                 weighted && !wide ? queue.Allocate<float>(total) : nullptr,
                 weighted && wide ? queue.Allocate<double>(total) : nullptr};
  if (total > 0) {
    const Table<Lookup> table = queue.Upload(lookups);
    if (ordered) {
      queue.Launch(FollowOrder, CeilDiv(total, kThreads), table, total, a);
    } else {
      SortKeys(table, total, num_rows + lookups.size(), a, queue);
    }
    FindRows(table, total, a, queue);
  }

  std::vector<SortedIndices> sorted;
  for (size_t i = 0; i < lookups.size(); ++i) {
    const Lookup& lookup = lookups[i];
    const void* factors = nullptr;
    if (lookup.bag_weights != nullptr && wide) {
      factors = a.wide_factors + lookup.first;
    } else if (lookup.bag_weights != nullptr) {
      factors = a.factors + lookup.first;
    }
    sorted.push_back({a.order + lookup.first, factors, a.keys + lookup.first,
                      &a.outcomes[i].count, a.ids + lookup.first,
                      a.places + lookup.first,
                      with_ranks ? a.ranks + lookup.first_rank : nullptr});
  }
  return sorted;
}

}  // namespace tfo::gpu
