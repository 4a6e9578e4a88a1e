// Spreading tasks over threads.
#ifndef TFO_CC_CPU_PARALLEL_H_
#define TFO_CC_CPU_PARALLEL_H_

#include <cstdint>

#include "cc/cpu/backend.h"

namespace tfo::cpu {

// Runs task(context, i) for each i below `count`, roughly in order, with
// denormals flushed to zero. `elements` is the work in all, and decides how
// many threads are worth waking. Never throws.
void RunTasks(ThreadPool& pool, int64_t count, int64_t elements,
              void (*task)(const void*, int64_t), const void* context);

template <class Task>
void ParallelFor(ThreadPool& pool, int64_t count, int64_t elements,
                 const Task& task) {
  RunTasks(
      pool, count, elements,
      [](const void* context, int64_t i) {
        (*static_cast<const Task*>(context))(i);
      },
      &task);
}

}  // namespace tfo::cpu

#endif  // TFO_CC_CPU_PARALLEL_H_
