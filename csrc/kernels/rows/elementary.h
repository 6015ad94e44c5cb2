// Template: elementary functions of vf32, within a few units in the last place over the whole
// range. They use only correctly rounded operations, so every instruction set gives the same bits.
// The polynomials are minimax fits of the relative error, lowest power first.
#pragma once

#include <math.h>

#include "kernels/rows/rows.h"

#define ROUNDER 0x1.8p23F      // adding it rounds to an integer, which is left in the low bits
#define LN2_HIGH 0x1.62e4p-1F  // short enough that its multiples are exact
#define LN2_LOW 0x1.7f7d1cp-20F
#define LOG2_E 0x1.715476p0F

// Even and odd powers go in two chains, which halves the latency of Horner's rule.
NNK_INLINE vf32 polynomial(vf32 x, const float *coefficients, int count) {
  vf32 square = x * x;
  vf32 sums[2];
  NNK_UNROLL
  for (int i = count - 1; i >= 0; i--)
    sums[i & 1] =
        i >= count - 2 ? vf_splat(coefficients[i]) : sums[i & 1] * square + coefficients[i];
  return sums[0] + sums[1] * x;
}
#define POLYNOMIAL(x, ...) \
  polynomial(x, (const float[]){__VA_ARGS__}, NNK_COUNT(((const float[]){__VA_ARGS__})))

NNK_INLINE vf32 vf_clamp(vf32 x, float low, float high) {  // NaN passes through
  return vf_min(vf_splat(high), vf_max(vf_splat(low), x));
}
NNK_INLINE vf32 vf_where(vi32 mask, vf32 x) { return vf_from_bits(mask & vf_bits(x)); }
NNK_INLINE vf32 vf_flag(vi32 mask) { return vf_where(mask, vf_splat(1)); }
NNK_INLINE vf32 vf_nan_where(vi32 mask, vf32 x) { return vf_from_bits(mask | vf_bits(x)); }
NNK_INLINE vf32 vf_least(vf32 a, vf32 b) { return vf_nan_where(vf_is_nan(a), vf_min(a, b)); }
NNK_INLINE vf32 vf_greatest(vf32 a, vf32 b) { return vf_nan_where(vf_is_nan(a), vf_max(a, b)); }
NNK_INLINE vi32 vf_negative(vf32 x) { return vf_less(x, vf_splat(0)); }
NNK_INLINE vf32 vf_with_sign(vf32 magnitude, vf32 sign) {
  return vf_from_bits(vf_bits(vf_abs(magnitude)) | (vf_bits(sign) & INT32_MIN));
}
NNK_INLINE vf32 vf_sign(vf32 x) {
  return vf_select(vf_less(vf_splat(0), vf_abs(x)), vf_with_sign(vf_splat(1), x), x);
}

NNK_INLINE vf32 vf_threshold(vf32 x, float threshold, float reached, vf32 otherwise) {
  return vf_select(vf_less_equal(vf_splat(threshold), x), vf_splat(reached), otherwise);
}

// ---- Rounding

#ifndef NNK_HAS_ROUNDING
NNK_INLINE vf32 vf_nearest(vf32 x) {
  vf32 a = vf_abs(x);
  return vf_with_sign(vf_select(vf_less(a, vf_splat(0x1p23F)), a + 0x1p23F - 0x1p23F, a), x);
}

// The last place of a float16 of this magnitude.
NNK_INLINE vf32 f16_spacing(vf32 a) {
  vf32 binade = vf_max(vf_from_bits(vf_bits(a) & 0x7f800000), vf_splat(0x1p-14F));
  return binade * 0x1p-10F;
}

NNK_INLINE vf32 nearest_multiple(vf32 a, vf32 spacing) {
  vf32 rounder = spacing * 0x1p23F;  // a sum with it has that last place
  return a + rounder - rounder;
}

NNK_INLINE vf32 vf_nearest_f16(vf32 x) {
  vf32 a = vf_abs(x), nearest = nearest_multiple(a, f16_spacing(a));
  vi32 overflows = vf_less_equal(vf_splat(65520), a);
  return vf_with_sign(vf_select(overflows, vf_splat(INFINITY), nearest), x);
}

NNK_INLINE vf32 vf_f16_toward_zero(vf32 x) {
  vf32 a = vf_abs(x), spacing = f16_spacing(a), nearest = nearest_multiple(a, spacing);
  return vf_with_sign(nearest - vf_where(vf_less(a, nearest), spacing), x);
}
#endif

NNK_INLINE vf32 vf_truncate_f16(vf32 x) { return vf_f16_toward_zero(vf_clamp(x, -65504, 65504)); }

NNK_INLINE vf32 vf_floor(vf32 x) {
  vf32 nearest = vf_nearest(x);
  return nearest - vf_flag(vf_less(x, nearest));
}

NNK_INLINE vf32 vf_nearest_bf16(vf32 x) {
  vu32 bits = (vu32)vf_bits(x);
  bits = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000U;
  return vf_select(vf_is_nan(x), x, vf_from_bits((vi32)bits));
}

// ---- Exponentials

NNK_INLINE vf32 power_of_two(vi32 n) { return vf_from_bits((vi32)(((vu32)n + 127) << 23)); }

// By two factors, so that the result can be subnormal or overflow.
NNK_INLINE vf32 times_power_of_two(vf32 x, vi32 n) {
  vi32 half = n >> 1;
  return x * power_of_two(half) * power_of_two(n - half);
}

// x less the multiple n of ln 2 that is nearest to `near`.
NNK_INLINE vf32 reduce_by_ln2(vf32 x, vf32 near, vi32 *n) {
  vf32 scaled = near * LOG2_E;
  vf32 whole = scaled + ROUNDER - ROUNDER;
  *n = vf_round_by_adding(scaled);
  return x - whole * LN2_HIGH - whole * LN2_LOW;
}

NNK_INLINE vf32 small_expm1(vf32 r) {  // |r| <= 0.35
  return r +
         r * r *
             POLYNOMIAL(r, 0.49999997F, 0.16666542F, 0.0416674279F, 0.00836687349F, 0.00138721941F);
}

#ifdef NNK_HAS_SCALING
// The bits of the form below: the fused product is exact, and both round the scaled result once.
NNK_INLINE vf32 bounded_exp(vf32 x, bool is_negative) {
  (void)is_negative;
  vf32 whole = vf_nearest(x * LOG2_E);
  vf32 r = vf_madd(whole, vf_splat(-LN2_HIGH), x) - whole * LN2_LOW;
  return vf_scale(small_expm1(r) + 1, whole);
}
#else
NNK_INLINE vf32 bounded_exp(vf32 x, bool is_negative) {  // of -105 to 89; it may be subnormal
  vi32 n;
  vf32 rest = small_expm1(reduce_by_ln2(x, x, &n)) + 1;
  return is_negative ? rest * power_of_two((vi32)((vu32)n + 64)) * 0x1p-64F
                     : times_power_of_two(rest, n);
}
#endif

NNK_INLINE vf32 vf_exp(vf32 x) { return bounded_exp(vf_clamp(x, -105, 89), false); }

NNK_INLINE vf32 vf_expm1(vf32 x) {
  vi32 n;
  x = vf_clamp(x, -20, 89);
  vf32 small = small_expm1(reduce_by_ln2(x, x, &n));
  vf32 half_scale = power_of_two(n - 1);  // the whole scale may overflow when the result does not
  vf32 large = (half_scale * small + (half_scale - 0.5F)) * 2;
  return vf_with_sign(vf_select(vi_equal(n, vi_splat(0)), small, large), x);
}

NNK_INLINE vf32 vf_sigmoid(vf32 x) {
  vf32 tail = bounded_exp(vf_max(vf_splat(-105), vf_from_bits(vf_bits(x) | INT32_MIN)), true);
  return vf_select(vf_negative(x), tail, vf_splat(1)) / (tail + 1);
}

NNK_INLINE vf32 vf_silu(vf32 x) { return x * vf_sigmoid(x); }
NNK_INLINE vf32 vf_hard_swish(vf32 x) { return x * vf_clamp(x * (1.0F / 6) + 0.5F, 0, 1); }

NNK_INLINE vf32 vf_tanh(vf32 x) {
  vi32 n;
  vf32 twice = vf_min(vf_splat(20), vf_abs(x + x));
  vf32 small = small_expm1(reduce_by_ln2(twice, twice, &n));
  vf32 scale = power_of_two(n);
  vf32 expm1 = scale * small + (scale - 1);
  return vf_with_sign(expm1 / (expm1 + 2), x);
}

// ---- Logarithms

// A positive x as m * 2^exponent, with m between the square roots of 1/2 and 2.
NNK_INLINE vf32 split_exponent(vf32 x, vf32 *exponent) {
  const int32_t root_half = 0x3f3504f3;
  vi32 subnormal = vf_less(x, vf_splat(0x1p-126F));
  vi32 offset = vf_bits(vf_abs(vf_select(subnormal, x * 0x1p24F, x))) - root_half;
  *exponent = vf_from_int((offset >> 23) - (subnormal & 24));
  return vf_from_bits((offset & 0x7fffff) + root_half);
}

// log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged so that the leading term, f, is exact.
NNK_INLINE vf32 vf_log(vf32 x) {
  vf32 exponent;
  vf32 f = split_exponent(x, &exponent) - 1;
  vf32 s = f / (f + 2), z = s * s;
  vf32 series = z * POLYNOMIAL(z, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  vf32 y = exponent * LN2_HIGH + (f - (s * (f - series) - exponent * LN2_LOW));
  y = vf_select(vf_less(x, vf_splat(INFINITY)), y, x);
  y = vf_select(vf_equal(x, vf_splat(0)), vf_splat(-INFINITY), y);
  return vf_nan_where(vf_negative(x), y);
}

NNK_INLINE vf32 vf_log1p(vf32 x) {
  vf32 sum = x + 1;
  vf32 lost = (x - (sum - 1)) / sum;  // NaN at the two poles
  return vf_with_sign(vf_log(sum) + vf_where(~vf_is_nan(lost), lost), x);
}

NNK_INLINE vf32 vf_softplus(vf32 x) {
  return vf_max(vf_splat(0), x) + vf_log1p(vf_exp(-vf_abs(x)));
}

// ---- Powers, in double: a result that a float can hold exactly, such as 3^2, comes out exactly.

NNK_INLINE vf64 log2_near_one(vf64 m) {
  vf64 s = (m - 1) / (m + 1), z = s * s, sum = z * (1.0 / 15);
  NNK_UNROLL
  for (int k = 13; k > 1; k -= 2) sum = (sum + 1.0 / k) * z;
  return (sum + 1) * s * (2 / M_LN2);
}

NNK_INLINE vf64 exp2_near_zero(vf64 x) {
  vf64 r = x * M_LN2, sum = r * (1.0 / 362880);
  double inverse_factorial = 1.0 / 362880;
  NNK_UNROLL
  for (int k = 9; k > 1; k--) {
    inverse_factorial *= k;
    sum = (sum + inverse_factorial) * r;
  }
  return sum + 1;
}

// For a >= 0. One to the power of infinity, and zero to the power of zero, are left to the caller.
NNK_INLINE vf32 positive_power(vf32 a, vf32 y) {
  vf32 exponent;
  vf32 m = split_exponent(a, &exponent);
  exponent = vf_select(vf_less(a, vf_splat(INFINITY)), exponent, a);
  exponent = vf_select(vf_equal(a, vf_splat(0)), vf_splat(-INFINITY), exponent);
  vf64 wide[NNK_HALVES];
  NNK_UNROLL
  for (int i = 0; i < NNK_HALVES; i++)
    wide[i] = vf_widen(y, i) * (vf_widen(exponent, i) + log2_near_one(vf_widen(m, i)));
  vf32 log2 = vf_narrow(wide), limited = vf_clamp(log2, -200, 200);
  vf32 whole = limited + ROUNDER - ROUNDER;
  NNK_UNROLL
  for (int i = 0; i < NNK_HALVES; i++) wide[i] = exp2_near_zero(wide[i] - vf_widen(whole, i));
  vf32 mantissa = vf_select(vf_less(vf_splat(200), vf_abs(log2)), vf_splat(1), vf_narrow(wide));
  return times_power_of_two(mantissa, vf_round_by_adding(limited));
}

NNK_INLINE vf32 vf_pow(vf32 x, vf32 y) {
  vf32 a = vf_abs(x), one = vf_splat(1);
  vi32 whole = vf_equal(vf_nearest(y), y);
  vi32 odd = whole & ~vf_equal(vf_nearest(y * 0.5F), y * 0.5F);
  vi32 unit = vf_equal(y, vf_splat(0)) | (vf_equal(a, one) & ~vf_is_nan(y)) | vf_equal(x, one);
  vf32 power = vf_with_sign(vf_select(unit, one, positive_power(a, y)), vf_where(odd, x));
  return vf_nan_where(vf_negative(x) & vf_less(a, vf_splat(INFINITY)) & ~whole, power);
}

// A remainder is exact, so libm's is the same everywhere.
NNK_INLINE vf32 vf_fmod(vf32 x, vf32 y) {
  float dividends[NNK_LANES], divisors[NNK_LANES];
  vf_store(dividends, x);
  vf_store(divisors, y);
  for (int i = 0; i < NNK_LANES; i++) dividends[i] = fmodf(dividends[i], divisors[i]);
  return vf_load(dividends);
}

// ---- The normal distribution

// factor * P(X > a), for a in [0, 15]. The square of a's high bits is exact, which keeps the
// exponential accurate far into the tail.
NNK_INLINE vf32 times_normal_tail(vf32 factor, vf32 a) {
  vf32 t = 1 / (a * 0.3125F + 1);
  vf32 ratio =
      t * POLYNOMIAL(t, 0.124665953F, 0.124738529F, 0.111983575F, 0.0896149874F, 0.0569339134F,
                     -0.00516752619F, 0.07748162F, -0.153499886F, 0.092464529F, -0.0192156993F);
  vf32 high = vf_from_bits(vf_bits(a) & ~0xfff);
  vf32 head = high * high * -0.5F, rest = (high - a) * (high + a) * 0.5F;
  vi32 n;
  vf32 r = reduce_by_ln2(head, head + rest, &n) + rest;
  factor = factor * ratio;
  return times_power_of_two(factor * small_expm1(r) + factor, n);
}

NNK_INLINE vf32 vf_gelu(vf32 x) {
  vf32 a = vf_min(vf_splat(15), vf_abs(x));
  return vf_max(vf_splat(0), x) - times_normal_tail(a, a);
}

NNK_INLINE vf32 vf_erf(vf32 x) {
  vf32 a = vf_min(vf_splat(4.5F), vf_abs(x));
  vf32 near = a + a * POLYNOMIAL(a * a, 0.128379166F, -0.37612626F, 0.112835787F, -0.0268533472F,
                                 0.0051871622F, -0.00079978531F, 7.80690316e-05F);
  vf32 far = 1 - times_normal_tail(vf_splat(2), a * (float)M_SQRT2);
  return vf_with_sign(vf_select(vf_less(a, vf_splat(1)), near, far), x);
}

// ---- Trigonometry

// a >= 0 as `quadrant` right angles and the rest.
NNK_INLINE vf32 reduce_angle(vf32 a, vi32 *quadrant) {
  vf64 turns[NNK_HALVES], rest[NNK_HALVES];
  NNK_UNROLL
  for (int i = 0; i < NNK_HALVES; i++) {
    turns[i] = vf_widen(a, i) * M_2_PI + 0x1.8p52 - 0x1.8p52;
    rest[i] = vf_widen(a, i) - turns[i] * 0x1.921fb544p0 - turns[i] * 0x1.0b4611a626331p-34;
  }
  *quadrant = vf_round_by_adding(vf_narrow(turns));
  if (!vi_any(vf_less_equal(vf_splat(0x1p22F), a))) return vf_narrow(rest);

  float angles[NNK_LANES], rests[NNK_LANES];
  int32_t quadrants[NNK_LANES];
  vf_store(angles, a);
  vf_store(rests, vf_narrow(rest));
  vi_store(quadrants, *quadrant);
  for (int i = 0; i < NNK_LANES; i++)
    if (angles[i] >= 0x1p22F) rests[i] = nnk_reduce_large_angle(angles[i], &quadrants[i]);
  *quadrant = vi_load(quadrants);
  return vf_load(rests);
}

// sin(|x| + right_angles * pi / 2)
NNK_INLINE vf32 shifted_sine(vf32 x, uint32_t right_angles) {
  vi32 quadrant;
  vf32 r = reduce_angle(vf_abs(x), &quadrant), z = r * r;
  vu32 turns = (vu32)quadrant + right_angles;
  vf32 sine = r + r * z * POLYNOMIAL(z, -0.166666538F, 0.00833210722F, -0.000195080414F);
  vf32 cosine = 1 + z * POLYNOMIAL(z, -0.5F, 0.0416666456F, -0.00138873036F, 2.44312014e-05F);
  vf32 y = vf_select(-(vi32)(turns & 1), cosine, sine);
  return vf_from_bits(vf_bits(y) ^ (vi32)((turns & 2) << 30));
}

NNK_INLINE vf32 vf_sin(vf32 x) {
  return vf_from_bits(vf_bits(shifted_sine(x, 0)) ^ (vf_bits(x) & INT32_MIN));
}
NNK_INLINE vf32 vf_cos(vf32 x) { return shifted_sine(x, 1); }

NNK_INLINE vf32 vf_atan(vf32 x) {
  vf32 a = vf_abs(x);
  vi32 inverted = vf_less(vf_splat(1), a);
  vf32 t = vf_select(inverted, 1 / a, a), z = t * t;
  vf32 y = t + t * z *
                   POLYNOMIAL(z, -0.333331525F, 0.199937686F, -0.142110243F, 0.106658928F,
                              -0.0755199343F, 0.0432094261F, -0.0163665209F, 0.00292035984F);
  return vf_with_sign(vf_select(inverted, (float)M_PI_2 - y, y), x);
}

// ---- Functions of those above, in forms that stay accurate near 0 and 1

NNK_INLINE vf32 vf_asin(vf32 x) { return vf_atan(x / vf_sqrt((1 - x) * (x + 1))); }
NNK_INLINE vf32 vf_acos(vf32 x) { return vf_atan(vf_sqrt((1 - x) / (x + 1))) * 2; }
NNK_INLINE vf32 vf_sinh(vf32 x) { return (vf_expm1(x) - vf_expm1(-x)) * 0.5F; }

NNK_INLINE vf32 vf_cosh(vf32 x) {
  vf32 growth = vf_exp(vf_abs(x));
  return (growth + 1 / growth) * 0.5F;
}

NNK_INLINE vf32 vf_asinh(vf32 x) {
  vf32 size = vf_abs(x), small = 1 / size;
  return vf_with_sign(vf_log1p(size + size / (small + vf_sqrt(small * small + 1))), x);
}

NNK_INLINE vf32 vf_acosh(vf32 x) {
  vf32 excess = x - 1;
  return vf_log1p(excess + vf_sqrt(excess) * vf_sqrt(x + 1));
}

NNK_INLINE vf32 vf_exponential_unit(vf32 x, vf32 exponent, float alpha) {
  return vf_select(vf_less(x, vf_splat(0)), vf_expm1(exponent) * alpha, x);
}
