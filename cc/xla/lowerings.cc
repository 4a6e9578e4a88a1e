// An XLA kernel for every op. This is the one file that includes tf2xla, which
// is slow to compile.
#include "cc/calls/bag_sums.h"
#include "cc/calls/register.h"
#include "cc/xla/lowering.h"
#include "cc/xla/plain_lookahead.h"
#include "cc/xla/plain_upkeep.h"

namespace tfo {
namespace {

void LowerPlainly(const ApplySignature& s, const hlo::Inputs& inputs,
                  hlo::Variables& variables) {
  hlo::PlainAppliers(AllRules())[s.rule_index](s, inputs, variables);
}

void LowerPlainly(const LookaheadSignature& s, const hlo::Inputs& inputs,
                  hlo::Variables& variables) {
  if (s.is_sync) return hlo::PlainSync(s, inputs, variables);
  hlo::PlainPrepare(s, inputs, variables);
}

void LowerPlainly(const UpkeepSignature& s, const hlo::Inputs& inputs,
                  hlo::Variables& variables) {
  hlo::PlainUpkeep(s, inputs, variables);
}

template <class Signature>
class UpdateLowering : public Lowering {
 public:
  explicit UpdateLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_VALUE(s_, context, Signature::Read(type_string(), context));
  }

 private:
  absl::Status Lower(const Call& call) override {
    TF_ASSIGN_OR_RETURN(hlo::Variables variables, call.ReadAndCheck(s_));
    if (s_.check_only) return absl::OkStatus();
    if (call.target != nullptr) {
      CallKernel(call, variables);
    } else {
      LowerPlainly(s_, call.inputs, variables);
    }
    return call.Assign(variables);
  }

  // Even the weights that an op only reads pass through the call. That
  // orders it before the update, for which XLA would otherwise copy them.
  void CallKernel(const Call& call, hlo::Variables& variables) const {
    hlo::CustomCall custom(call.context->builder(), call.target, &variables);
    auto work = DescribeCall(s_, variables.stored(), call.Operands(custom));
    ForEachBuffer(s_, work, [&](int input, void** data) {
      *data = custom.Variable(input);
      return absl::OkStatus();
    }).IgnoreError();
    if (s_.sparse()) custom.AddNames(s_.group);
    custom.UpdateVariables(work);
  }

  Signature s_;
};

class SquaredNormsLowering : public Lowering {
 public:
  explicit SquaredNormsLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_VALUE(s_, context, NormsSignature::Read(context));
  }

 private:
  absl::Status Lower(const Call& call) override {
    TF_RETURN_IF_ERROR(s_.CheckGradients(call.Shapes()));
    const xla::XlaOp outputs = call.target ? CallKernel(call) : Plain(call);
    for (int k = 0; k < call.context->num_outputs(); ++k) {
      call.context->SetOutput(k, xla::GetTupleElement(outputs, k));
    }
    return absl::OkStatus();
  }

  xla::XlaOp CallKernel(const Call& call) const {
    hlo::CustomCall custom(call.context->builder(), call.target);
    call::SquaredNorms work = DescribeCall(s_, call.Operands(custom));
    work.norms = custom.Result<double>({s_.group.size()});
    for (int i = 0; s_.gives_order && i < s_.group.size(); ++i) {
      work.orders.push_back(
          custom.Result<int64_t>({work.gradients[i].indices.count}));
    }
    if (s_.sparse()) custom.AddNames(s_.group);
    return custom.Compute(work);
  }

  // The plain update sorts again, and XLA merges the two sorts.
  xla::XlaOp Plain(const Call& call) const {
    std::vector<xla::XlaOp> norms;
    std::vector<xla::XlaOp> outputs(1);  // The norms, and then the orders.
    for (int i = 0; i < s_.group.size(); ++i) {
      xla::XlaOp values = call.inputs[i];
      if (s_.sparse()) {
        const auto type = hlo::ComputeHloType(call.context->input_type(i));
        const hlo::Rows rows =
            hlo::SumRepeats(s_.gradients, call.inputs, i, type, s_.num_rows[i]);
        values = rows.values;
        if (s_.gives_order) {
          outputs.push_back(Sized(xla::ConvertElementType(rows.order, xla::S64),
                                  call.inputs[s_.gradients.indices + i]));
        }
      }
      norms.push_back(xla::Reshape(hlo::SumOfSquares(values), {1}));
    }
    outputs[0] = xla::ConcatInDim(call.context->builder(), norms, 0);
    return xla::Tuple(call.context->builder(), outputs);
  }

  // Gives a padded vector the length of `like`, which may be dynamic.
  static xla::XlaOp Sized(xla::XlaOp padded, xla::XlaOp like) {
    if (hlo::ShapeOf(like).is_static()) return padded;
    return xla::SetDimensionSize(padded, xla::GetDimensionSize(like, 0), 0);
  }

  NormsSignature s_;
};

class BagSumsLowering : public Lowering {
 public:
  using Lowering::Lowering;

 private:
  absl::Status Lower(const Call& call) override {
    const tf::DataType type = call.context->expected_output_dtype(0);
    hlo::CustomCall custom(call.context->builder(), call.target);
    TF_ASSIGN_OR_RETURN(call::BagSums work,
                        DescribeBagSums(call.Operands(custom)));
    if (call.target == nullptr ||
        std::string_view(call.target) != call::kCpuTarget) {
      call.context->SetOutput(0, Plain(call.inputs, hlo::ComputeHloType(type)));
      return absl::OkStatus();
    }
    const hlo::Dims dims{work.num_bags, work.row_size};
    work.sums = type == tf::DT_DOUBLE
                    ? static_cast<void*>(custom.Result<double>(dims))
                    : custom.Result<float>(dims);
    call.context->SetOutput(0, xla::GetTupleElement(custom.Compute(work), 0));
    return absl::OkStatus();
  }

  static xla::XlaOp Plain(const hlo::Inputs& inputs, xla::PrimitiveType type) {
    xla::XlaOp rows = xla::ConvertElementType(
        hlo::GatherRows(inputs[kBagTable], inputs[kBagIds]), type);
    if (!hlo::DimsOf(inputs[kBagWeights]).empty())
      rows = xla::Mul(rows, inputs[kBagWeights], {0, 1});
    return hlo::Sum(rows, {1});
  }
};

// XLA knows no control dependencies. Everything that a step writes depends on
// this op's result instead, and so waits for the checks and for all gradients.
// The latter spares a copy of each weight that the backward pass reads.
class CheckedCountLowering : public Lowering {
 public:
  explicit CheckedCountLowering(tf::OpKernelConstruction* context)
      : Lowering(context) {
    OP_REQUIRES_OK(context, context->GetAttr("rows", &num_rows_));
    OP_REQUIRES_OK(context, context->GetAttr("paths", &paths_));
    int tables;
    OP_REQUIRES_OK(context, context->GetAttr("N", &tables));
    OP_REQUIRES(context,
                num_rows_.size() == paths_.size() &&
                    static_cast<int>(num_rows_.size()) == tables,
                Invalid("`rows`, `paths` and `indices` must have one length"));
    int settings;
    OP_REQUIRES_OK(context, context->GetAttr("S", &settings));
    OP_REQUIRES_OK(context, context->GetAttr("demands", &demands_));
    OP_REQUIRES(context, static_cast<int>(demands_.size()) == settings,
                Invalid("`settings` and `demands` must have one length"));
  }

 private:
  static constexpr int kFirstIndices = 2;

  absl::Status Lower(const Call& call) override {
    if (call.Shape(0).dims() != 0 || call.Shape(1).dims() != 0) {
      return Invalid("`count` and `learning_rate` must be scalars");
    }
    const size_t first_setting = call.inputs.size() - 2 * demands_.size();
    for (size_t input = first_setting; input < call.inputs.size(); ++input) {
      if (call.Shape(input).dims() != 0) {
        return Invalid("`settings` and `in_range` must be scalars");
      }
    }
    xla::XlaBuilder* builder = call.context->builder();
    if (call.target == nullptr) {
      // In TensorFlow 2.20, no dynamic dimension can pass a barrier.
      hlo::Inputs padded = call.inputs;
      for (xla::XlaOp& input : padded) input = hlo::Padded(input);
      const xla::XlaOp all = xla::Tuple(builder, padded);
      call.context->SetOutput(
          0, xla::GetTupleElement(xla::OptimizationBarrier(all), 0));
      return absl::OkStatus();
    }
    hlo::CustomCall custom(builder, call.target);
    const auto operand = call.Operands(custom);
    call::CheckedCount check;
    Point(check.count, 0, operand);
    Point(check.learning_rate, 1, operand);
    for (size_t input = kFirstIndices; input < first_setting; ++input) {
      const Array array = operand(input);
      if (const size_t table = input - kFirstIndices;
          table < num_rows_.size()) {
        check.lookups.push_back(DescribeIndices(array, num_rows_[table]));
        custom.AddName(absl::StrCat("variable '", paths_[table], "'"));
      }
    }
    for (size_t i = 0; i < demands_.size(); ++i) {
      call::CheckedCount::Setting& setting = check.settings.emplace_back();
      Point(setting.value, first_setting + i, operand);
      Point(setting.in_range, first_setting + demands_.size() + i, operand);
      custom.AddName(demands_[i]);
    }
    check.checked = custom.Result<int64_t>({});
    call.context->SetOutput(0, xla::GetTupleElement(custom.Compute(check), 0));
    return absl::OkStatus();
  }

  std::vector<int64_t> num_rows_;
  std::vector<std::string> paths_;
  std::vector<std::string> demands_;
};

// REGISTER_XLA_OP has no effect once TensorFlow has run its first op.
bool RegisterLowerings() {
  using LookaheadLowering = UpdateLowering<LookaheadSignature>;
  for (const char* device : {"XLA_CPU_JIT", "XLA_GPU_JIT", "XLA_TPU_JIT"}) {
    RegisterApplyKernels<UpdateLowering<ApplySignature>>(device);
    RegisterKernel<LookaheadLowering>(kLookaheadSyncOp, device);
    RegisterKernel<LookaheadLowering>(kLookaheadPrepareOp, device);
    RegisterKernel<SquaredNormsLowering>(kSquaredNormsOp, device);
    RegisterKernel<BagSumsLowering>(kBagSumsOp, device);
    RegisterKernel<CheckedCountLowering>(kCheckedCountOp, device);
    for (const char* name : kUpkeepOps) {
      RegisterKernel<UpdateLowering<UpkeepSignature>>(name, device);
    }
  }
  return true;
}

[[maybe_unused]] const bool kRegistered = RegisterLowerings();

}  // namespace
}  // namespace tfo
