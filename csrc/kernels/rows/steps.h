// Template: a loop for each instruction of an expression.
#pragma once

#include "kernels/rows/quick.h"

// X(name, vectors in a turn of the loop, the result in terms of a, b, c, k0 and k1)
// clang-format off
#define STEPS(X)                                                           \
  X(ADD, 4, a + b)                                                         \
  X(SUB, 4, a - b)                                                         \
  X(MUL, 4, a * b)                                                         \
  X(DIV, 4, a / b)                                                         \
  X(MIN, 4, vf_least(a, b))                                                \
  X(MAX, 4, vf_greatest(a, b))                                             \
  X(POW, 1, vf_pow(a, b))                                                  \
  X(FMOD, 1, vf_fmod(a, b))                                                \
  X(PRELU, 4, vf_select(vf_negative(a), a * b, a))                         \
  X(EQUAL, 1, vf_flag(vf_equal(a, b)))                                     \
  X(LESS, 1, vf_flag(vf_less(a, b)))                                       \
  X(LESS_EQUAL, 1, vf_flag(vf_less_equal(a, b)))                           \
  X(SELECT, 1, vf_select(vf_equal(a, vf_splat(0)), c, b))                  \
  X(CLAMP, 4, vf_clamp(a, k0, k1))                                         \
  X(HARD_SIGMOID, 4, vf_clamp(a * k0 + k1, 0, 1))                          \
  X(HARD_SWISH, 4, vf_hard_swish(a))                                       \
  X(NEG, 4, -a)                                                            \
  X(ABS, 4, vf_abs(a))                                                     \
  X(SIGN, 1, vf_sign(a))                                                   \
  X(FLOOR, 1, vf_floor(a))                                                 \
  X(CEIL, 1, -vf_floor(-a))                                                \
  X(ROUND, 4, vf_nearest(a))                                               \
  X(ROUND_F16, 4, vf_nearest_f16(a))                                       \
  X(ROUND_BF16, 1, vf_nearest_bf16(a))                                     \
  X(SQRT, 1, vf_sqrt(a))                                                   \
  X(EXP, 4, vf_exp(a))                                                     \
  X(EXPM1, 1, vf_expm1(a))                                                 \
  X(LOG, 1, vf_log(a))                                                     \
  X(LOG1P, 1, vf_log1p(a))                                                 \
  X(SIGMOID, 4, vf_sigmoid(a))                                             \
  X(TANH, 4, vf_tanh(a))                                                   \
  X(ERF, 1, vf_erf(a))                                                     \
  X(SOFTPLUS, 1, vf_softplus(a))                                           \
  X(GELU, 2, vf_gelu(a))                                                   \
  X(SIN, 1, vf_sin(a))                                                     \
  X(COS, 1, vf_cos(a))                                                     \
  X(ATAN, 1, vf_atan(a))                                                   \
  X(TRUNCATE_F16, 4, vf_truncate_f16(a))                                   \
  X(THRESHOLD, 4, vf_threshold(a, k0, k1, b))                              \
  X(ASIN, 1, vf_asin(a))                                                   \
  X(ACOS, 1, vf_acos(a))                                                   \
  X(SINH, 1, vf_sinh(a))                                                   \
  X(COSH, 1, vf_cosh(a))                                                   \
  X(ASINH, 1, vf_asinh(a))                                                 \
  X(ACOSH, 1, vf_acosh(a))                                                 \
  X(SOFTSIGN, 1, a / (vf_abs(a) + 1))                                      \
  X(ELU, 1, vf_exponential_unit(a, a, k0))                                 \
  X(CELU, 1, vf_exponential_unit(a, a / k0, k0))                           \
  X(SELU, 1, vf_exponential_unit(a, a, k0) * k1)                           \
  X(COPY, 4, a)                                                            \
  X(MUL_ADD, 4, a * b + c)                                                 \
  X(MUL_SUB, 4, a * b - c)                                                 \
  X(SILU, 4, vf_silu(a))                                                   \
  X(ADD_F16, 4, vf_nearest_f16(a + b))                                     \
  X(MUL_F16, 4, vf_nearest_f16(a * b))                                     \
  X(QUICK_EXP, 4, quick_exp(a))                                            \
  X(QUICK_SIGMOID, 4, 1 / quick_odds(a))                                   \
  X(QUICK_SILU, 4, quick_silu(a))                                          \
  X(QUICK_GELU, 4, quick_gelu(a))                                          \
  X(ADD_CLAMP, 4, vf_clamp(a + b, k0, k1))
// clang-format on

// Runs an instruction on part of a vector, by way of a whole one.
NNK_KERNEL __attribute__((noinline)) void last_lanes(nnk_step_fn *run, float *to,
                                                     const nnk_reals *arguments, nnk_expr_step step,
                                                     int lanes) {
  float vectors[3][NNK_LANES];
  nnk_reals whole[3];
  for (int i = 0; i < 3; i++) {
    vf_store(vectors[i], vf_load_part(arguments[i].data, lanes));
    whole[i] = (nnk_reals){vectors[i], 1};
    step.args[i] = (uint8_t)i;
  }
  run(vectors[0], whole, &step, NNK_LANES);
  vf_store_part(to, vf_load(vectors[0]), lanes);
}

// Arguments that the result does not use are valid to read, and the compiler drops their loads.
#define STEP_LOOP(vectors, result)                                                              \
  for (const ptrdiff_t turn = (ptrdiff_t)(vectors) * NNK_LANES; count >= turn; count -= turn) { \
    vf32 results[vectors];                                                                      \
    NNK_UNROLL                                                                                  \
    for (ptrdiff_t v = 0; v < (vectors); v++) {                                                 \
      vf32 a = vf_load(first.data + v * NNK_LANES), b = vf_load(second.data + v * NNK_LANES),   \
           c = vf_load(third.data + v * NNK_LANES);                                             \
      (void)b, (void)c, (void)k0, (void)k1;                                                     \
      results[v] = result;                                                                      \
    }                                                                                           \
    NNK_UNROLL                                                                                  \
    for (ptrdiff_t v = 0; v < (vectors); v++, to += NNK_LANES) vf_store(to, results[v]);        \
    first.data += first.stride * turn;                                                          \
    second.data += second.stride * turn;                                                        \
    third.data += third.stride * turn;                                                          \
  }

#define DEFINE_STEP(name, vectors, result)                                                   \
  NNK_KERNEL void step_##name(float *to, const nnk_reals *values, const nnk_expr_step *step, \
                              int64_t count) {                                               \
    nnk_reals first = values[step->args[0]], second = values[step->args[1]],                 \
              third = values[step->args[2]];                                                 \
    const float k0 = step->k0, k1 = step->k1;                                                \
    if ((vectors) > 1) STEP_LOOP(vectors, result)                                            \
    STEP_LOOP(1, result)                                                                     \
    if (NNK_LANES > 1 && count > 0)                                                          \
      last_lanes(step_##name, to, (nnk_reals[]){first, second, third}, *step, (int)count);   \
  }
STEPS(DEFINE_STEP)

#define LIST_STEP(name, vectors, result) [NNK_X_##name] = step_##name,

NNK_KERNEL void spread(float *to, const float *from, int64_t count, int64_t repeats) {
  for (int64_t i = 0; i < count; i++, to += repeats) {
    vf32 value = vf_splat(from[i]);
    for (int64_t j = 0; j < repeats; j += NNK_LANES) vf_store(to + j, value);
  }
}
