// Runs a rule whose state has the shape of its variable: in one pass, or in two
// if it needs norms. `A` is how all arrays are stored, as for Array.
#ifndef TFO_CUDA_ELEMENTWISE_CUH_
#define TFO_CUDA_ELEMENTWISE_CUH_

#include "cuda/prepare.cuh"
#include "cuda/stages.cuh"

namespace tfo::gpu {

// Calls body(lanes, site) for this thread's packs in chunk `block`.
template <class Body>
TFO_DEVICE void ForEachSite(const Tensor& tensor, const Rows& rows, int block,
                            Body body) {
  Chunk(block - tensor.first_block, tensor.Covered())
      .ForEach(tensor.aligned, [&](auto lanes, int64_t i) {
        const Site site = rows.Locate(i, rows.row_size);
        if (!rows.Skips(site)) body(lanes, site);
      });
}

template <class Rule, class A>
TFO_LEAN_KERNEL MeasureChunks(Job<Rule> job) {
  if (job.skip()) return;
  const int variable = job.VariableOf(blockIdx.x);
  const Streams<Rule, A> streams(job, variable);
  Measuring<Rule, Compute<A>> measure(job, variable);
  ForEachSite(job.tensors[variable], streams.rows, blockIdx.x,
              [&](auto lanes, Site site) {
                measure(streams, lanes, streams.Load(lanes, site), site);
              });
  measure.Finish(job, variable);
}

template <class Rule, class A>
TFO_LEAN_KERNEL ApplyChunks(Job<Rule> job) {
  if (job.skip()) return;
  const int block = BlockToApply<Rule>(), variable = job.VariableOf(block);
  const Streams<Rule, A> streams(job, variable, job.Scale(variable));
  const Applying<Rule, Compute<A>> apply(job, variable);
  ForEachSite(job.tensors[variable], streams.rows, block,
              [&](auto lanes, Site site) {
                apply(streams, lanes, streams.Load(lanes, site), site);
              });
}

// For gradients with repeats. A row's sum never leaves the registers.
template <class Rule, class A>
TFO_KERNEL SumAndApplyChunks(Job<Rule> job, Table<Repeats> table) {
  if (job.skip()) return;
  const int variable = job.VariableOf(blockIdx.x);
  const Repeats& repeats = table[variable];
  const Streams<Rule, A> streams(job, variable);
  const Applying<Rule, Compute<A>> apply(job, variable);
  ForEachSite(job.tensors[variable], streams.rows, blockIdx.x,
              [&](auto lanes, Site site) {
                const int64_t size = streams.rows.row_size;
                const int64_t rank =
                    site.listed() ? site.gradient / size : kUnlisted;
                apply(streams, lanes,
                      streams.LoadAndSum(lanes, site.stored, repeats, rank,
                                         site.gradient - rank * size),
                      site);
              });
}

template <class A, class Rule>
void LaunchPasses(const Job<Rule>& job, int blocks, Queue& queue) {
  if constexpr (Rule::kUsesNorms)
    queue.Launch(MeasureChunks<Rule, A>, blocks, job);
  queue.Launch(ApplyChunks<Rule, A>, blocks, job);
}

template <class Rule>
void RunElementwise(const call::Apply& call, Queue& queue) {
  const GradientRows gradients = ReadRows<Rule>(call, queue);
  std::vector<Tensor> tensors = DescribeTensors(call, gradients);
  Ranges ranges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t elements = MostElements(call.variables[i], call.mode);
    tensors[i].TakeBlocks(ranges, CeilDiv(elements, Chunk::kSize));
  }
  const int blocks = ranges.total();
  const auto job = MakeJob<Rule>(call, gradients, tensors, blocks, queue);
  if (gradients.repeats.size > 0) {
    WithStored(job.formats, [&](auto stored) {
      if constexpr (!Rule::kUsesNorms) {  // The others have summed ahead.
        queue.Launch(SumAndApplyChunks<Rule, decltype(stored)>, blocks, job,
                     gradients.repeats);
      }
    });
  } else if (job.formats.AreAllBfloat16()) {
    // With so few bytes to move, branches on dtypes would be the limit.
    LaunchPasses<__nv_bfloat16>(job, blocks, queue);
  } else {
    WithStored(job.formats, [&](auto stored) {
      LaunchPasses<decltype(stored)>(job, blocks, queue);
    });
  }
  Submit(job, call, queue);
}

}  // namespace tfo::gpu

#endif  // TFO_CUDA_ELEMENTWISE_CUH_
