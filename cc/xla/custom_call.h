// Builds a custom call that updates variables in place.
#ifndef TFO_CC_XLA_CUSTOM_CALL_H_
#define TFO_CC_XLA_CUSTOM_CALL_H_

#include <deque>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cc/xla/call_format.h"
#include "cc/xla/variables.h"

namespace tfo::hlo {

// Buffers have no address until the call runs. So the pointers that this hands
// out point to records, and the handler gets real ones in their place.
class CustomCall {
 public:
  CustomCall(xla::XlaBuilder* builder, const char* target,
             Variables* variables = nullptr)
      : builder_(builder), target_(target), variables_(variables) {
    if (variables == nullptr) return;
    for (const auto& buffer : variables->buffers()) {
      operands_.push_back(buffer.value);
    }
  }

  const void* Operand(xla::XlaOp op) {
    operands_.push_back(op);
    return &places_.emplace_back(
        Place{static_cast<int64_t>(operands_.size()) - 1, 0});
  }

  template <class T>
  T* Result(const Dims& dims) {
    const int64_t buffer =
        call::kFirstResult - static_cast<int64_t>(results_.size());
    results_.push_back(xla::ShapeUtil::MakeShapeWithDescendingLayout(
        xla::primitive_util::NativeToPrimitiveType<T>(), dims));
    return reinterpret_cast<T*>(&places_.emplace_back(Place{buffer, 0}));
  }

  void* Variable(int input) {
    return &places_.emplace_back(
        Place{variables_->BufferOf(input), variables_->ByteOffset(input)});
  }

  // For errors at run time, one for each list of indices.
  void AddName(const std::string& name) {
    // MLIR reads any byte from a backslash and two hexadecimal digits.
    for (const unsigned char byte : name) {
      absl::StrAppendFormat(&names_, "\\%02X", byte == 0 ? ' ' : byte);
    }
    names_ += "\\00";
  }
  void AddNames(const Group& group) {
    for (int i = 0; i < group.size(); ++i) AddName(group.Name(i));
  }

  template <class Call>
  void UpdateVariables(Call& call) {
    auto& buffers = variables_->buffers();
    std::vector<xla::Shape> shapes;
    Aliasing aliasing;
    for (int64_t k = 0; k < static_cast<int64_t>(buffers.size()); ++k) {
      shapes.push_back(RowMajor(operands_[k]));
      aliasing.push_back({{k}, {k, {}}});
    }
    const xla::XlaOp result =
        Emit(call, xla::ShapeUtil::MakeTupleShape(shapes), aliasing);
    for (size_t k = 0; k < buffers.size(); ++k) {
      buffers[k].value = xla::GetTupleElement(result, k);
      buffers[k].written = true;
    }
  }

  // Returns a tuple of the results.
  template <class Call>
  xla::XlaOp Compute(Call& call) {
    return Emit(call, xla::ShapeUtil::MakeTupleShape(results_), {});
  }

  // As an archive.
  template <class T>
  void Number(const T& number) {
    fields_.push_back(static_cast<int64_t>(number));
  }
  template <class T>
  void Size(const std::vector<T>& items) {
    Number(items.size());
  }
  void Pointer(const void* pointer) {
    const Place place = pointer ? *static_cast<const Place*>(pointer)
                                : Place{call::kNullBuffer, 0};
    Number(place.buffer);
    Number(place.byte);
  }

 private:
  struct Place {
    int64_t buffer, byte;
  };
  using Aliasing = std::vector<
      std::pair<xla::ShapeIndex, std::pair<int64_t, xla::ShapeIndex>>>;

  static xla::Shape RowMajor(xla::XlaOp op) {
    return xla::ShapeUtil::MakeShapeWithDescendingLayout(TypeOf(op),
                                                         DimsOf(op));
  }

  template <class Call>
  xla::XlaOp Emit(Call& call, const xla::Shape& result,
                  const Aliasing& aliasing) {
    Number(call::Any(std::in_place_type<Call>).index());
    call::Transfer(*this, call);
    std::vector<xla::Shape> shapes;
    for (const xla::XlaOp op : operands_) shapes.push_back(RowMajor(op));
    const std::string config =
        absl::StrCat("{fields = array<i64: ", absl::StrJoin(fields_, ", "),
                     ">, names = \"", names_, "\"}");
    return xla::CustomCallWithLayout(
        builder_, target_, operands_, result, shapes, config, false, aliasing,
        nullptr, xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
  }

  xla::XlaBuilder* const builder_;
  const char* const target_;
  Variables* const variables_;
  std::vector<xla::XlaOp> operands_;
  std::vector<xla::Shape> results_;
  std::deque<Place> places_;
  std::vector<int64_t> fields_;
  std::string names_;
};

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_CUSTOM_CALL_H_
