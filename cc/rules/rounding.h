// Stochastic rounding to 16 bits, with noise that needs no stored generator.
//
// A key is a hash, so an element's noise is uniform and independent from step
// to step. Elements add multiples of the golden ratio to it, which spread
// evenly and cost less than a hash each.
#ifndef TFO_CC_RULES_ROUNDING_H_
#define TFO_CC_RULES_ROUNDING_H_

#include <cstdint>
#include <cstring>

#include "cc/rules/math.h"

// `Bits` is uint32_t and `Floats` is float, or both are the compiler's vectors
// of those.
namespace tfo::rounding {

// Slot k of a rule has the stream kFirstSlot + k.
enum Stream { kWeights = 0, kFirstSlot = 1, kSync = 7, kNumStreams = 8 };

inline constexpr uint32_t kGoldenRatio = 0x9E3779B9;
inline constexpr uint32_t kMixers[] = {0x85EBCA6B, 0xC2B2AE35};

// A float, as GCC builds an integer vector anew each time that it is used.
inline constexpr float kLargestBfloat16 = 0x1.FEp127f;

// As the bits of a float32.
inline constexpr uint32_t kMagnitude = 0x7FFFFFFF, kInfinite = 0x7F800000;
inline constexpr uint32_t kLargestFloat16 = 0x477FE000;
inline constexpr uint32_t kLeastNormalFloat16 = 0x38800000;

TFO_FORMULA inline uint32_t Mix(uint32_t x) {
  constexpr uint32_t kFirst = kMixers[0], kSecond = kMixers[1];
  x = (x ^ x >> 16) * kFirst;
  x = (x ^ x >> 13) * kSecond;
  return x ^ x >> 16;
}

// `position` is the variable's in its optimizer.
TFO_FORMULA inline uint32_t Key(int64_t step, int64_t position, int stream) {
  return Mix(Mix(static_cast<uint32_t>(step)) +
             static_cast<uint32_t>(position) * kNumStreams + stream);
}

// `offset` is the element's in its variable.
TFO_FORMULA inline uint32_t Noise(uint32_t key, int64_t offset) {
  return key + static_cast<uint32_t>(offset) * kGoldenRatio;
}

template <class To, class From>
TFO_FORMULA To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

// Both return a float32 that the narrow type holds exactly. A finite value past
// the largest becomes the largest. A NaN must be quiet, as every result is.

template <class Floats, class Bits>
TFO_FORMULA Floats ToBfloat16(Floats x, Bits noise) {
  const auto has_room = (x < kLargestBfloat16) & (x > -kLargestBfloat16);
  const Bits added = has_room ? noise >> 16 : Bits{};
  return BitCast<Floats>((BitCast<Bits>(x) + added) & 0xFFFF0000);
}

template <class Floats, class Bits>
TFO_FORMULA Floats ToFloat16(Floats x, Bits noise) {
  const Bits bits = BitCast<Bits>(x), size = bits & kMagnitude;
  const Bits capped = size < kLargestFloat16 ? size : Bits{} + kLargestFloat16;
  // Subnormal numbers have the spacing of the least normal ones.
  const Floats lift = BitCast<Floats>(
      size < kLeastNormalFloat16 ? Bits{} + kLeastNormalFloat16 : Bits{});
  const Bits lifted = BitCast<Bits>(BitCast<Floats>(capped) + lift);
  const Floats rounded =
      BitCast<Floats>((lifted + (noise >> 19)) & 0xFFFFE000) - lift;
  const Bits signed_again = BitCast<Bits>(rounded) | (bits ^ size);
  return BitCast<Floats>(size < kInfinite ? signed_again : bits);
}

}  // namespace tfo::rounding

#endif  // TFO_CC_RULES_ROUNDING_H_
