// cc/rules/rounding.h in plain HLO.
#ifndef TFO_CC_XLA_PLAIN_ROUNDING_H_
#define TFO_CC_XLA_PLAIN_ROUNDING_H_

#include "cc/rules/rounding.h"
#include "cc/xla/hlo_value.h"

namespace tfo::hlo {

class Rounding {
 public:
  // `ids`, if given, are the rows of the variable that values will have.
  Rounding(xla::XlaOp step, int64_t position, xla::XlaOp ids = {})
      : builder_(step.builder()), step_(step), position_(position), ids_(ids) {}

  // Returns a float32 that `type` holds exactly.
  xla::XlaOp operator()(xla::XlaOp x, xla::PrimitiveType type,
                        int stream) const {
    const xla::XlaOp key =
        Mix(Mix(xla::ConvertElementType(step_, xla::U32)) +
            Number(position_ * rounding::kNumStreams + stream));
    const xla::XlaOp noise =
        key + Offsets(DimsOf(x)) * Number(rounding::kGoldenRatio);
    return Floats(type == xla::BF16 ? ToBfloat16(Bits(x), noise)
                                    : ToFloat16(Bits(x), noise));
  }

 private:
  static xla::XlaOp Bits(xla::XlaOp x) {
    return xla::BitcastConvertType(x, xla::U32);
  }
  static xla::XlaOp Floats(xla::XlaOp bits) {
    return xla::BitcastConvertType(bits, xla::F32);
  }
  xla::XlaOp Number(uint32_t x) const { return xla::ConstantR0(builder_, x); }

  xla::XlaOp Mix(xla::XlaOp x) const {
    x = (x ^ x >> Number(16)) * Number(rounding::kMixers[0]);
    x = (x ^ x >> Number(13)) * Number(rounding::kMixers[1]);
    return x ^ x >> Number(16);
  }

  xla::XlaOp Offsets(const Dims& dims) const {
    const xla::Shape shape = xla::ShapeUtil::MakeShape(xla::U32, dims);
    xla::XlaOp offsets = xla::Broadcast(Number(0), dims);
    for (const int64_t axis : Axes(dims.size())) {
      const xla::XlaOp index =
          axis == 0 && ids_.valid()
              ? xla::BroadcastInDim(xla::ConvertElementType(ids_, xla::U32),
                                    dims, {0})
              : xla::Iota(builder_, shape, axis);
      offsets = offsets * Number(dims[axis]) + index;
    }
    return offsets;
  }

  xla::XlaOp Below(xla::XlaOp bits, uint32_t limit) const {
    return xla::Lt(bits & Number(rounding::kMagnitude), Number(limit));
  }

  xla::XlaOp ToBfloat16(xla::XlaOp bits, xla::XlaOp noise) const {
    const auto largest =
        rounding::BitCast<uint32_t>(rounding::kLargestBfloat16);
    return xla::Select(Below(bits, largest), bits + (noise >> Number(16)),
                       bits) &
           Number(0xFFFF0000);
  }

  xla::XlaOp ToFloat16(xla::XlaOp bits, xla::XlaOp noise) const {
    const xla::XlaOp size = bits & Number(rounding::kMagnitude);
    const xla::XlaOp capped = xla::Min(size, Number(rounding::kLargestFloat16));
    const xla::XlaOp lift =
        Floats(xla::ConvertElementType(
                   Below(bits, rounding::kLeastNormalFloat16), xla::U32) *
               Number(rounding::kLeastNormalFloat16));
    const xla::XlaOp lifted = Bits(Floats(capped) + lift);
    const xla::XlaOp rounded =
        Floats((lifted + (noise >> Number(19))) & Number(0xFFFFE000)) - lift;
    return xla::Select(Below(bits, rounding::kInfinite),
                       Bits(rounded) | (bits ^ size), bits);
  }

  xla::XlaBuilder* builder_;
  xla::XlaOp step_;
  int64_t position_;
  xla::XlaOp ids_;
};

}  // namespace tfo::hlo

#endif  // TFO_CC_XLA_PLAIN_ROUNDING_H_
