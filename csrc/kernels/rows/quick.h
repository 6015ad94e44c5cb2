// Template: quicker activations, for programs whose last bits depend on the instruction set anyway.
// They fuse their multiplies and adds. Each is within 4e-7 of the truth, relative to the result or,
// for GELU, to 1. An exponential under 2^-125 may be 0.
#pragma once

#include "kernels/rows/elementary.h"

NNK_INLINE vf32 horner(vf32 x, const float *coefficients, int count) {
  vf32 sum = vf_splat(coefficients[count - 1]);
  NNK_UNROLL
  for (int i = count - 2; i >= 0; i--) sum = vf_madd(sum, x, vf_splat(coefficients[i]));
  return sum;
}
#define HORNER(x, ...) \
  horner(x, (const float[]){__VA_ARGS__}, NNK_COUNT(((const float[]){__VA_ARGS__})))

// 2^(n + bias - 127), where x * factor is nearest to n, which is left in `*whole`.
NNK_INLINE vf32 nearest_power(vf32 x, float factor, int bias, vf32 *whole) {
  vf32 rounder = vf_splat(ROUNDER + (float)bias), sum = vf_madd(x, vf_splat(factor), rounder);
  *whole = sum - rounder;
  return vf_from_bits((vi32)((vu32)vf_bits(sum) << 23));
}

// exp(sign * x) over `*power`.
NNK_INLINE vf32 quick_mantissa(vf32 x, float sign, int bias, vf32 *power) {
  vf32 whole;
  *power = nearest_power(x, sign * LOG2_E, bias, &whole);
  vf32 r = vf_madd(whole, vf_splat(-sign * LN2_HIGH), x);
  r = vf_madd(whole, vf_splat(-sign * LN2_LOW), r);
  const float gain = bias == 127 ? 1 : 2, odd = sign * gain;
  return HORNER(r, gain, odd * 0.999999707F, gain * 0.499991487F, odd * 0.16667637F,
                gain * 0.0418980521F, odd * 0.00829031091F);
}

// By half the power, which does not overflow before the result does.
NNK_INLINE vf32 quick_exp(vf32 x) {
  vf32 power, mantissa = quick_mantissa(vf_clamp(x, -87.5F, 89.5F), 1, 126, &power);
  return mantissa * power;
}

// 1 + exp(-x), which is infinite from -88.4 down.
NNK_INLINE vf32 quick_odds(vf32 x) {
  vf32 power, mantissa = quick_mantissa(vf_clamp(x, -89, 87), -1, 127, &power);
  return vf_madd(mantissa, power, vf_splat(1));
}

NNK_INLINE vf32 quick_silu(vf32 x) { return x / quick_odds(x); }

// The normal distribution's tail is 2 to the power of a polynomial.
NNK_INLINE vf32 quick_gelu(vf32 x) {
  vf32 a = vf_min(vf_splat(9), vf_abs(x)), whole;
  vf32 exponent = HORNER(a, -1, -1.15112185F, -0.459041484F, -0.0530277393F, 0.00782357215F,
                         -0.00068936821F, 2.38653784e-05F);
  vf32 power = nearest_power(exponent, 1, 127, &whole);
  vf32 mantissa = HORNER(exponent - whole, -1, -0.693146977F, -0.240222418F, -0.0555073392F,
                         -0.0096715329F, -0.0013264731F);
  return vf_madd(mantissa, a * power, vf_max(vf_splat(0), x));
}
