// The values of an op's variables while it is being lowered.
#ifndef TFO_CC_XLA_VARIABLES_H_
#define TFO_CC_XLA_VARIABLES_H_

#include <map>
#include <utility>
#include <vector>

#include "cc/calls/signature.h"
#include "cc/xla/hlo_value.h"

namespace tfo::hlo {

// Inputs that are parts of one variable share a buffer.
class Variables {
 public:
  explicit Variables(const Resources& resources) : resources_(&resources) {}

  // Call for each input in turn.
  void Add(const Stored& stored, xla::XlaOp value) {
    const auto [at, is_new] = known_.emplace(stored.identity, buffers_.size());
    if (is_new) buffers_.push_back({value, static_cast<int>(stored_.size())});
    buffer_of_.push_back(at->second);
    stored_.push_back(stored);
  }

  struct Buffer {
    xla::XlaOp value;
    int input;  // The first that uses it.
    bool written = false;
    std::map<int64_t, xla::XlaOp> parts = {};  // Not yet in `value`.
  };

  const std::vector<Stored>& stored() const { return stored_; }
  std::vector<Buffer>& buffers() { return buffers_; }
  int BufferOf(int input) const { return buffer_of_[input]; }
  int64_t Offset(int input) const { return resources_->Offset(input); }
  int64_t ByteOffset(int input) const {
    return resources_->ByteOffset(input, stored_[input].type);
  }
  Dims DimsOfWeights(int i) const {
    const auto dims = stored_[i].shape.dim_sizes();
    return {dims.begin(), dims.end()};
  }

  xla::XlaOp Read(int input, const Dims& dims) const {
    const xla::XlaOp value = buffers_[BufferOf(input)].value;
    if (Offset(input) == kAbsent) return value;
    const int64_t end = Offset(input) + Product(dims);
    return xla::Reshape(xla::Slice(value, {Offset(input)}, {end}, {1}), dims);
  }

  // Converts `value` to the variable's type.
  void Write(int input, xla::XlaOp value) {
    Buffer& buffer = buffers_[BufferOf(input)];
    value = xla::ConvertElementType(value, TypeOf(buffer.value));
    buffer.written = true;
    if (Offset(input) == kAbsent) {
      buffer.value = value;
    } else if (const int64_t size = Product(DimsOf(value)); size > 0) {
      buffer.parts[Offset(input)] = xla::Reshape(value, {size});
    }
  }

  // Puts the written parts into their buffers.
  void Commit() {
    for (Buffer& buffer : buffers_) {
      if (buffer.parts.empty()) continue;
      std::vector<xla::XlaOp> pieces;
      int64_t end = 0;
      for (const auto& [offset, part] : std::exchange(buffer.parts, {})) {
        pieces.push_back(xla::Slice(buffer.value, {end}, {offset}, {1}));
        pieces.push_back(part);
        end = offset + Product(DimsOf(part));
      }
      pieces.push_back(
          xla::Slice(buffer.value, {end}, DimsOf(buffer.value), {1}));
      buffer.value = xla::ConcatInDim(buffer.value.builder(), pieces, 0);
    }
  }

  // Runs body(variables, argument) in a branch, so that it moves no data unless
  // `condition` holds.
  template <class Body>
  void When(xla::XlaOp condition, xla::XlaOp argument, Body body) {
    Commit();
    xla::XlaBuilder* builder = condition.builder();
    std::vector<xla::XlaOp> values;
    for (const Buffer& buffer : buffers_) values.push_back(buffer.value);
    values.push_back(argument);
    const xla::XlaOp operand = xla::Tuple(builder, values);

    const auto then = builder->CreateSubBuilder("then");
    const auto otherwise = builder->CreateSubBuilder("otherwise");
    const xla::XlaOp given =
        xla::Parameter(then.get(), 0, ShapeOf(operand), "");
    const xla::XlaOp kept =
        xla::Parameter(otherwise.get(), 0, ShapeOf(operand), "");
    Variables inside = *this;
    for (size_t k = 0; k < buffers_.size(); ++k) {
      inside.buffers_[k] = {xla::GetTupleElement(given, k), buffers_[k].input};
    }
    body(inside, xla::GetTupleElement(given, buffers_.size()));
    inside.Commit();

    std::vector<xla::XlaOp> changed, unchanged;
    for (size_t k = 0; k < buffers_.size(); ++k) {
      if (!inside.buffers_[k].written) continue;
      changed.push_back(inside.buffers_[k].value);
      unchanged.push_back(xla::GetTupleElement(kept, k));
    }
    xla::Tuple(then.get(), changed);
    xla::Tuple(otherwise.get(), unchanged);
    const xla::XlaOp result =
        xla::Conditional(condition, operand, then->BuildAndNoteError(), operand,
                         otherwise->BuildAndNoteError());
    for (size_t k = 0, next = 0; k < buffers_.size(); ++k) {
      if (!inside.buffers_[k].written) continue;
      buffers_[k].value = xla::GetTupleElement(result, next++);
      buffers_[k].written = true;
    }
  }

 private:
  const Resources* resources_;
  std::vector<Stored> stored_;
  std::vector<int> buffer_of_;
  std::map<const void*, int> known_;
  std::vector<Buffer> buffers_;
};

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_VARIABLES_H_
