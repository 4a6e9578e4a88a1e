#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/queue.cuh"

namespace tfo::gpu {

static_assert(CUDART_VERSION >= kLeastCudaVersion, "CUDA is too old.");

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or CUB would take it for its own in a later call.
  throw std::runtime_error(std::string("CUDA failed: ") +
                           cudaGetErrorString(status));
}

void* Queue::AddTable(size_t bytes, void* to) {
  if (num_tables_ == kMaxTables) throw std::logic_error("Too many tables");
  const size_t first = words_.size();
  words_.resize(first + bytes / sizeof(uint64_t));
  destinations_.start[num_tables_] = static_cast<uint64_t*>(to);
  // The entries after this one stand for empty tables.
  std::fill(destinations_.end + num_tables_, std::end(destinations_.end),
            num_words());
  ++num_tables_;
  return words_.data() + first;
}

}  // namespace tfo::gpu
