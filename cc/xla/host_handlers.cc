// The custom calls' handlers for the CPU: from XLA's buffers to the back end.
#include <new>
#include <string>
#include <string_view>

#include "absl/strings/str_split.h"
#include "cc/kernels/host_calls.h"
#include "cc/xla/call_format.h"
#include "xla/ffi/api/ffi.h"

namespace tfo {
namespace {

namespace ffi = ::xla::ffi;

class XlaPool : public cpu::ThreadPool {
 public:
  explicit XlaPool(ffi::ThreadPool& pool)
      : pool_(pool), num_threads_(pool.num_threads()) {}

  int NumThreads() const override { return std::max(num_threads_, 1); }
  void Schedule(std::function<void()> work) override {
    pool_.Schedule(std::move(work));
  }

 private:
  ffi::ThreadPool& pool_;
  const int num_threads_;
};

// The archive that reads a call's fields. A variable's operand and its result
// are one buffer.
class Reader {
 public:
  Reader(const int64_t* fields, ffi::RemainingArgs operands)
      : next_(fields), operands_(operands) {}

  template <class T>
  void Number(T& number) {
    number = static_cast<T>(*next_++);
  }
  template <class T>
  void Size(std::vector<T>& items) {
    items.resize(*next_++);
  }
  template <class T>
  void Pointer(T*& pointer) {
    const int64_t operand = *next_++, byte = *next_++;
    if (operand == call::kNullOperand) return;
    void* data = operands_.get<ffi::AnyBuffer>(operand)->untyped_data();
    pointer = reinterpret_cast<T*>(static_cast<char*>(data) + byte);
  }

 private:
  const int64_t* next_;
  ffi::RemainingArgs operands_;
};

struct Context {
  cpu::ThreadPool& pool;
  std::string_view names;
  void* result;
};

absl::Status CheckLookups(const std::vector<call::Lookup>& lookups,
                          std::string_view names) {
  for (const call::Lookup& lookup : lookups) {
    const std::string_view name = names.substr(0, names.find('\0'));
    names.remove_prefix(name.size() + 1);
    TF_RETURN_IF_ERROR(CheckIndices(name, lookup.indices, lookup.rows));
  }
  return absl::OkStatus();
}

absl::Status Run(call::Apply& call, const Context& context) {
  TF_ASSIGN_OR_RETURN(const bool skip,
                      ReadScalars(AllRules::kSpecs[call.rule_index],
                                  call.scalars, &call.update));
  TF_RETURN_IF_ERROR(CheckLookups(call.lookups, context.names));
  if (!skip) {
    cpu::ActiveBackend().apply[call.rule_index](call.update, context.pool);
  }
  return absl::OkStatus();
}

absl::Status Run(call::Lookahead& call, const Context& context) {
  const cpu::Backend& backend = cpu::ActiveBackend();
  if (call.is_sync) {
    TF_ASSIGN_OR_RETURN(const auto step_size, DueStepSize(call.scalars));
    if (step_size)
      backend.sync(call.dtype, call.pairs, *step_size, context.pool);
  } else if (!At<bool>(call.scalars.back())) {
    backend.prepare_slow(call.dtype, call.pairs, context.pool);
  }
  return absl::OkStatus();
}

absl::Status Run(call::SquaredNorms& call, const Context& context) {
  cpu::ActiveBackend().squared_norms(call.dtype, call.sparse, call.gradients,
                                     static_cast<double*>(context.result),
                                     context.pool);
  return absl::OkStatus();
}

absl::Status Run(call::CheckedCount& call, const Context& context) {
  TF_RETURN_IF_ERROR(
      CheckRange("learning_rate", At<double>(call.scalars[1]), kFinite));
  TF_RETURN_IF_ERROR(CheckLookups(call.lookups, context.names));
  *static_cast<int64_t*>(context.result) = At<int64_t>(call.scalars[0]);
  return absl::OkStatus();
}

template <class Call>
ffi::Error Handle(ffi::ThreadPool threads, ffi::Span<const int64_t> fields,
                  std::string_view names, ffi::RemainingArgs operands,
                  ffi::RemainingRets results) {
  try {
    Call call;
    Reader reader(fields.begin(), operands);
    call.Fields(reader);
    XlaPool pool(threads);
    void* result = (*results.get<ffi::AnyBuffer>(0))->untyped_data();
    const absl::Status status = Run(call, {pool, names, result});
    if (status.ok()) return ffi::Error::Success();
    return ffi::Error::InvalidArgument(std::string(status.message()));
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, kOutOfScratch};
  }
}

template <class Call>
bool Register() {
  XLA_FFI_DEFINE_HANDLER(kHandler, Handle<Call>,
                         ffi::Ffi::Bind()
                             .Ctx<ffi::ThreadPool>()
                             .Attr<ffi::Span<const int64_t>>("fields")
                             .Attr<std::string_view>("names")
                             .RemainingArgs()
                             .RemainingRets());
  return ffi::Ffi::RegisterStaticHandler(XLA_FFI_GetApi(), Call::kTarget,
                                         "Host", kHandler) == nullptr;
}

const bool kRegistered =
    Register<call::Apply>() && Register<call::Lookahead>() &&
    Register<call::SquaredNorms>() && Register<call::CheckedCount>();

}  // namespace

// Called from Python.
extern "C" __attribute__((visibility("default"))) bool TfoHandlersRegistered() {
  return kRegistered;
}

}  // namespace tfo
