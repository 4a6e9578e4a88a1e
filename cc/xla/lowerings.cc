// An XLA kernel for every op. This is the one file that includes tf2xla, which
// is slow to compile.
#include "cc/kernels/register.h"
#include "cc/xla/lowering.h"
#include "cc/xla/plain_lookahead.h"

namespace tfo {
namespace {

class ApplyLowering : public Lowering {
 public:
  explicit ApplyLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_VALUE(s_, context,
                      ApplySignature::Read(type_string(), context));
  }

 private:
  absl::Status Lower(const Call& call) override {
    TF_ASSIGN_OR_RETURN(hlo::Variables variables, call.ReadAndCheck(s_));
    for (int i = 0; i < s_.group.size(); ++i) {
      TF_RETURN_IF_ERROR(
          s_.CheckGradient(i, variables.stored()[i].shape,
                           [&](int input) { return call.Shape(input); }));
    }
    if (call.native) {
      CallKernel(call, variables);
    } else {
      hlo::PlainAppliers(AllRules())[s_.rule_index](s_, call.inputs, variables);
    }
    return call.Assign(variables);
  }

  void CallKernel(const Call& call, hlo::Variables& variables) const {
    hlo::CustomCall custom(call.context->builder(), &variables);
    call::Apply apply;
    apply.rule_index = s_.rule_index;
    apply.update = DescribeUpdate(s_, variables.stored(), [&](int input) {
      return call.Operand(input, custom);
    });
    ForEachBuffer(s_, apply.update, [&](int input, void** data) {
      *data = custom.Variable(input);
      return absl::OkStatus();
    }).IgnoreError();
    for (int i = 0; s_.sparse() && i < s_.group.size(); ++i) {
      apply.lookups.push_back({apply.update.variables[i].gradient.indices,
                               variables.stored()[i].shape.dim_size(0)});
      custom.AddName(s_.group.Name(i));
    }
    apply.scalars = call.Scalars(s_.small_inputs, custom);
    custom.UpdateVariables(apply);
  }

  ApplySignature s_;
};

class LookaheadLowering : public Lowering {
 public:
  explicit LookaheadLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_VALUE(s_, context,
                      LookaheadSignature::Read(is_sync(), context));
  }

 private:
  bool is_sync() const { return type_string() == kLookaheadSyncOp; }

  absl::Status Lower(const Call& call) override {
    TF_ASSIGN_OR_RETURN(hlo::Variables variables, call.ReadAndCheck(s_));
    for (int i = 0; s_.indices != kAbsent && i < s_.group.size(); ++i) {
      TF_RETURN_IF_ERROR(
          s_.group.CheckSparseGradient(i, {}, {}, call.Shape(s_.indices + i)));
    }
    if (call.native) {
      CallKernel(call, variables);
    } else {
      (is_sync() ? hlo::PlainSync : hlo::PlainPrepare)(s_, call.inputs,
                                                       variables);
    }
    return call.Assign(variables);
  }

  // Even the weights that it only reads pass through the call. That orders it
  // before the update, for which XLA would otherwise copy them.
  void CallKernel(const Call& call, hlo::Variables& variables) const {
    hlo::CustomCall custom(call.context->builder(), &variables);
    call::Lookahead lookahead;
    lookahead.is_sync = is_sync();
    lookahead.dtype = BackendType(variables.stored()[0].type);
    lookahead.pairs = DescribePairs(s_, variables.stored(), [&](int input) {
      return call.Operand(input, custom);
    });
    ForEachBuffer(s_, lookahead.pairs, [&](int input, void** data) {
      *data = custom.Variable(input);
      return absl::OkStatus();
    }).IgnoreError();
    lookahead.scalars = call.Scalars(s_.small_inputs, custom);
    custom.UpdateVariables(lookahead);
  }

  LookaheadSignature s_;
};

class SquaredNormsLowering : public Lowering {
 public:
  explicit SquaredNormsLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_VALUE(group_, context, Group::Read(context));
    OP_REQUIRES_VALUE(sparse_, context, group_.Has(context, "indices"));
  }

 private:
  absl::Status Lower(const Call& call) override {
    const int n = group_.size();
    for (int i = 0; sparse_ && i < n; ++i) {
      TF_RETURN_IF_ERROR(
          group_.CheckSparseGradient(i, {}, call.Shape(i), call.Shape(n + i)));
    }
    call.context->SetOutput(0, call.native ? CallKernel(call) : Plain(call));
    return absl::OkStatus();
  }

  xla::XlaOp CallKernel(const Call& call) const {
    hlo::CustomCall custom(call.context->builder());
    call::SquaredNorms norms;
    norms.dtype = BackendType(call.context->input_type(0));
    norms.sparse = sparse_;
    for (int i = 0; i < group_.size(); ++i) {
      norms.gradients.push_back(DescribeGradient(
          i, sparse_ ? group_.size() + i : kAbsent,
          [&](int input) { return call.Operand(input, custom); }));
    }
    return custom.Compute(norms, xla::F64, {group_.size()});
  }

  xla::XlaOp Plain(const Call& call) const {
    std::vector<xla::XlaOp> norms;
    for (int i = 0; i < group_.size(); ++i) {
      xla::XlaOp values = call.inputs[i];
      if (sparse_) {
        const auto type = hlo::TypeOf(values) == xla::F64 ? xla::F64 : xla::F32;
        values = hlo::SumRepeats(xla::ConvertElementType(values, type),
                                 call.inputs[group_.size() + i], hlo::kNoRow)
                     .values;
      }
      norms.push_back(xla::Reshape(hlo::SumOfSquares(values), {1}));
    }
    return xla::ConcatInDim(call.context->builder(), norms, 0);
  }

  Group group_;
  bool sparse_ = false;
};

// XLA knows no control dependencies. Everything that a step writes depends on
// this op's result instead, and so waits for the checks and for all gradients.
// The latter spares a copy of each weight that the backward pass reads.
class CheckedCountLowering : public Lowering {
 public:
  explicit CheckedCountLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_OK(context, context->GetAttr("rows", &rows_));
    OP_REQUIRES_OK(context, context->GetAttr("paths", &paths_));
    int tables;
    OP_REQUIRES_OK(context, context->GetAttr("N", &tables));
    OP_REQUIRES(context,
                rows_.size() == paths_.size() &&
                    static_cast<int>(rows_.size()) == tables,
                Invalid("`rows`, `paths` and `indices` must have one length"));
  }

 private:
  static constexpr int kFirstIndices = 2;

  absl::Status Lower(const Call& call) override {
    if (call.Shape(0).dims() != 0 || call.Shape(1).dims() != 0) {
      return Invalid("`count` and `learning_rate` must be scalars");
    }
    xla::XlaBuilder* builder = call.context->builder();
    if (!call.native) {
      const xla::XlaOp all = xla::Tuple(builder, call.inputs);
      call.context->SetOutput(
          0, xla::GetTupleElement(xla::OptimizationBarrier(all), 0));
      return absl::OkStatus();
    }
    hlo::CustomCall custom(builder);
    call::CheckedCount check;
    check.scalars = {custom.Operand(call.inputs[0]),
                     custom.Operand(call.inputs[1])};
    for (size_t input = kFirstIndices; input < call.inputs.size(); ++input) {
      const Array array = call.Operand(input, custom);
      if (const size_t table = input - kFirstIndices; table < rows_.size()) {
        check.lookups.push_back({DescribeIndices(array), rows_[table]});
        custom.AddName(absl::StrCat("variable '", paths_[table], "'"));
      }
    }
    call.context->SetOutput(0, custom.Compute(check, xla::S64, {}));
    return absl::OkStatus();
  }

  std::vector<int64_t> rows_;
  std::vector<std::string> paths_;
};

// REGISTER_XLA_OP has no effect once TensorFlow has run its first op.
bool RegisterLowerings() {
  for (const char* device : {"XLA_CPU_JIT", "XLA_GPU_JIT", "XLA_TPU_JIT"}) {
    RegisterApplyKernels<ApplyLowering>(device);
    RegisterKernel<LookaheadLowering>(kLookaheadSyncOp, device);
    RegisterKernel<LookaheadLowering>(kLookaheadPrepareOp, device);
    RegisterKernel<SquaredNormsLowering>(kSquaredNormsOp, device);
    RegisterKernel<CheckedCountLowering>(kCheckedCountOp, device);
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = RegisterLowerings();

}  // namespace

// Called from Python. It affects what is compiled from then on.
extern "C" __attribute__((visibility("default"))) void TfoForcePlainHlo(
    bool force) {
  force_plain_hlo = force;
}

}  // namespace tfo
