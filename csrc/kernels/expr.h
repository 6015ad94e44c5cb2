// Elementwise expressions: straight-line float32 code, without fused multiply-add. Unless a map is
// relaxed, every instruction gives the same bits on every instruction set, so none calls libm.
#pragma once

#include "kernels/chain.h"

// X(name, operands, cost). The cost is in lane-cycles of an NPU's elementwise engine. Comparisons
// give 0 or 1. New instructions go at the end: programs store their numbers.
// clang-format off
#define NNK_EXPR_OPS(X)                                                                   \
  X(CONST, 0, 0) /* k0 */                                                                 \
  X(ADD, 2, 1) X(SUB, 2, 1) X(MUL, 2, 1) X(DIV, 2, 4)                                     \
  X(MIN, 2, 1) X(MAX, 2, 1)  /* NaN if either is */                                       \
  X(POW, 2, 8) X(FMOD, 2, 8) /* as in C */                                                \
  X(PRELU, 2, 1)             /* a < 0 ? a * b : a */                                      \
  X(EQUAL, 2, 1) X(LESS, 2, 1) X(LESS_EQUAL, 2, 1)                                        \
  X(SELECT, 3, 1)       /* a != 0 ? b : c */                                              \
  X(CLAMP, 1, 1)        /* min(max(a, k0), k1); NaN passes through */                     \
  X(HARD_SIGMOID, 1, 1) /* clamp(a * k0 + k1, 0, 1) */                                    \
  X(HARD_SWISH, 1, 1)   /* a * clamp(a * (1.0F / 6) + 0.5F, 0, 1) */                      \
  X(NEG, 1, 1) X(ABS, 1, 1) X(SIGN, 1, 1) X(FLOOR, 1, 1) X(CEIL, 1, 1)                    \
  X(ROUND, 1, 1)                          /* ties to even */                              \
  X(ROUND_F16, 1, 1) X(ROUND_BF16, 1, 1) /* to the nearest value of that type */          \
  X(SQRT, 1, 4) X(EXP, 1, 2) X(EXPM1, 1, 2) X(LOG, 1, 2) X(LOG1P, 1, 2)                   \
  X(SIGMOID, 1, 2) X(TANH, 1, 2) X(ERF, 1, 2) X(SOFTPLUS, 1, 2)                           \
  X(GELU, 1, 2) /* the exact form, by erf */                                              \
  X(SIN, 1, 2) X(COS, 1, 2) X(ATAN, 1, 2)                                                 \
  X(TRUNCATE_F16, 1, 1) /* toward zero to a float16; stops at 65504, from infinity too */ \
  X(THRESHOLD, 2, 1)    /* a >= k0 ? k1 : b */                                            \
  X(ASIN, 1, 13) X(ACOS, 1, 13) X(SINH, 1, 7) X(COSH, 1, 9) X(ASINH, 1, 23)               \
  X(ACOSH, 1, 14) X(SOFTSIGN, 1, 6)                                                       \
  X(ELU, 1, 4)  /* a < 0 ? expm1(a) * k0 : a */                                           \
  X(CELU, 1, 9) /* a < 0 ? expm1(a / k0) * k0 : a */                                      \
  X(SELU, 1, 6) /* ELU's result, times k1 */
// clang-format on

typedef enum nnk_expr_op {
#define X(name, operands, cost) NNK_X_##name,
  NNK_EXPR_OPS(X)
#undef X
      NNK_EXPR_OP_COUNT
} nnk_expr_op;

enum { NNK_EXPR_MAX_OPERANDS = 8, NNK_EXPR_MAX_STEPS = 64 };

// Values are numbered: operand i is i, and the result of step s is NNK_EXPR_MAX_OPERANDS + s.
typedef struct nnk_expr_step {
  uint8_t op, args[3];
  float k0, k1;
} nnk_expr_step;

// The result is the last step's; with no steps it is operand 0.
typedef struct nnk_expr {
  int operand_count, step_count;
  nnk_expr_step steps[NNK_EXPR_MAX_STEPS];
} nnk_expr;

const char *nnk_expr_op_name(nnk_expr_op op);
int nnk_expr_op_operands(nnk_expr_op op);
int nnk_expr_cost(const nnk_expr *expr);
bool nnk_expr_valid(const nnk_expr *expr);
float nnk_expr_evaluate(const nnk_expr *expr, const float *operands);  // one element

// An expression made ready for given formats: NNK_F32, NNK_U8, NNK_I8, NNK_I16, NNK_U16, NNK_BOOL,
// NNK_F16 or NNK_BF16. The last three have no scale; a bool is stored as r != 0.
typedef struct nnk_map_plan nnk_map_plan;

bool nnk_map_takes(nnk_dtype dtype);
size_t nnk_map_plan_bytes(void);
size_t nnk_map_workspace_bytes(void);
void nnk_map_prepare(nnk_map_plan *plan, const nnk_expr *expr, const nnk_format *operands,
                     nnk_format out, nnk_isa isa);

// Gives a prepared map the quicker activations of rows/quick.h.
void nnk_map_relax(nnk_map_plan *plan);
// Lets a prepared map write float results past the cache.
void nnk_map_stream(nnk_map_plan *plan);

// Every operand has out's box, and broadcasts through strides of 0: a value for each channel, for
// each pixel, or for each row. There may be no operands (a fill). Fast for any channel count, 1
// too.
void nnk_map(const nnk_map_plan *plan, const nnk_tile *operands, const nnk_tile *out,
             void *workspace);

// Whether such a call can be the epilogue of the convolution that makes operand `source`. The
// epilogue must stay where it is.
bool nnk_map_as_epilogue(const nnk_map_plan *plan, int source, const nnk_tile *operands,
                         const nnk_tile *out, nnk_epilogue *epilogue);
