// Integer arithmetic that rounds, or checks for overflow, in a stated way.
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline int64_t nnk_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t nnk_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t nnk_clamp(int64_t x, int64_t low, int64_t high) {
  return nnk_min(nnk_max(x, low), high);
}

// The divisor is positive; the dividend has any sign.
static inline int64_t nnk_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t nnk_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t nnk_round_up(int64_t a, int64_t b) { return nnk_ceil_div(a, b) * b; }

// Neither is negative.
static inline int64_t nnk_gcd(int64_t a, int64_t b) {
  while (b) {
    int64_t remainder = a % b;
    a = b;
    b = remainder;
  }
  return a;
}

// These stop at the ends of int64_t, so that one comparison with a limit checks a whole formula.
static inline int64_t nnk_saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}
static inline int64_t nnk_saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}
