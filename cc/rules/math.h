// The functions that a rule may call, for plain numbers. A back end overloads
// them for its own value type.
#ifndef TFO_CC_RULES_MATH_H_
#define TFO_CC_RULES_MATH_H_

#include <cmath>

namespace tfo {

inline float Sqrt(float x) { return std::sqrt(x); }
inline double Sqrt(double x) { return std::sqrt(x); }
inline double Exp(double x) { return std::exp(x); }
inline double Expm1(double x) { return std::expm1(x); }
inline double Log(double x) { return std::log(x); }

// Both pass on a NaN in their first argument.
inline float Max(float a, float b) { return a < b ? b : a; }
inline double Max(double a, double b) { return a < b ? b : a; }
inline float Min(float a, float b) { return b < a ? b : a; }
inline double Min(double a, double b) { return b < a ? b : a; }

inline bool IsPositive(double x) { return x > 0; }

inline float Select(bool condition, float a, float b) {
  return condition ? a : b;
}
inline double Select(bool condition, double a, double b) {
  return condition ? a : b;
}

template <class V>
V Clip(V x, V low, V high) {
  return Min(Max(x, low), high);
}

}  // namespace tfo

#endif  // TFO_CC_RULES_MATH_H_
