// Within one map, the spelled-out forms of GELU, HardSwish, HardSigmoid, Clip and a square => one
// step each. These are identities of real numbers, so the last bits may change.
#include <math.h>

#include "passes/affine.h"

enum { NO_VALUE = -1 };

// value = line.scale * base + line.shift
typedef struct term {
  int base;
  nnk_line line;
} term;

// Exporters write constants such as 1/6 and the root of 2 to as few as six digits.
static bool is_near(double value, double wanted) {
  return fabs(value - wanted) <= 4e-6 * fabs(wanted);
}

static bool constant_at(const nnk_expr *expr, int value, double *k) {
  const nnk_expr_step *step = nnk_step_as(expr, value, NNK_X_CONST);
  if (step) *k = step->k0;
  return step != NULL;
}

// Moves t's base back over one step that has a constant argument.
static bool peel(const nnk_expr *expr, term *t) {
  if (t->base < NNK_EXPR_MAX_OPERANDS) return false;
  const nnk_expr_step *step = &expr->steps[t->base - NNK_EXPR_MAX_OPERANDS];
  bool adds = step->op == NNK_X_ADD, multiplies = step->op == NNK_X_MUL;
  if (!adds && !multiplies && step->op != NNK_X_SUB && step->op != NNK_X_DIV) return false;
  double k = 0;
  if (constant_at(expr, step->args[1], &k)) {
    t->base = step->args[0];
  } else if ((adds || multiplies) && constant_at(expr, step->args[0], &k)) {
    t->base = step->args[1];
  } else {
    return false;
  }
  if (adds || step->op == NNK_X_SUB) {
    t->line.shift += t->line.scale * (adds ? k : -k);
  } else {
    t->line.scale *= multiplies ? k : 1 / k;
  }
  return true;
}

// `value` as a line in `base` or, if it is none, in the earliest value that it is one in.
static term line_back_to(const nnk_expr *expr, int value, int base) {
  term t = {value, {1, 0}};
  while (t.base != base && peel(expr, &t)) continue;
  return t;
}

static int unary(nnk_formula *f, nnk_expr_op op, int x, double k0, double k1) {
  return nnk_formula_step(f, (nnk_expr_step){(uint8_t)op, {(uint8_t)x}, (float)k0, (float)k1});
}

static int times(nnk_formula *f, int x, double k) {
  return is_near(k, 1) ? x : nnk_formula_binary(f, NNK_X_MUL, x, nnk_formula_constant(f, (float)k));
}

// If x * gate is a multiple of an activation of x, returns that step and sets `*factor`.
static nnk_expr_op gated_activation(const nnk_expr *expr, int x, int gate, double *factor) {
  term outer = line_back_to(expr, gate, NO_VALUE);
  if (outer.base < NNK_EXPR_MAX_OPERANDS) return NNK_X_CONST;
  const nnk_expr_step *step = &expr->steps[outer.base - NNK_EXPR_MAX_OPERANDS];
  term inner = line_back_to(expr, step->args[0], x);
  if (step->op == NNK_X_CONST || inner.base != x) return NNK_X_CONST;
  nnk_line in = inner.line, out = outer.line;
  if (step->op == NNK_X_ERF && in.shift == 0 && is_near(in.scale, sqrt(0.5)) &&
      is_near(out.shift, out.scale)) {
    *factor = 2 * out.scale;
    return NNK_X_GELU;
  }
  if (step->op == NNK_X_HARD_SIGMOID) {
    in = (nnk_line){in.scale * step->k0, (in.shift * step->k0) + step->k1};
  } else if (step->op == NNK_X_CLAMP && step->k0 == 0 && step->k1 > 0) {
    in = (nnk_line){in.scale / step->k1, in.shift / step->k1};
    out.scale *= step->k1;
  } else {
    return NNK_X_CONST;
  }
  *factor = out.scale;
  bool matches = out.shift == 0 && is_near(in.scale, 1.0 / 6) && is_near(in.shift, 0.5);
  return matches ? NNK_X_HARD_SWISH : NNK_X_CONST;
}

// Each of these returns a shorter form of `value`, or NO_VALUE.
static int as_gated(nnk_formula *f, int value) {
  const nnk_expr_step *product = nnk_step_as(&f->expr, value, NNK_X_MUL);
  for (int side = 0; product && side < 2; side++) {
    term x = {product->args[side], {1, 0}};
    do {
      double factor = 0;
      nnk_expr_op op = gated_activation(&f->expr, x.base, product->args[1 - side], &factor);
      factor *= x.line.scale;
      if (op != NNK_X_CONST && isfinite((float)factor))
        return times(f, unary(f, op, x.base, 0, 0), factor);
    } while (peel(&f->expr, &x) && x.line.shift == 0);
  }
  return NO_VALUE;
}

// The factor that as_gated leaves is usually undone by the next step.
static int as_unscaled(nnk_formula *f, int value) {
  term t = line_back_to(&f->expr, value, NO_VALUE);
  bool is_activation =
      nnk_step_as(&f->expr, t.base, NNK_X_GELU) || nnk_step_as(&f->expr, t.base, NNK_X_HARD_SWISH);
  bool cancels = t.base != value && t.line.shift == 0 && is_near(t.line.scale, 1);
  return is_activation && cancels ? t.base : NO_VALUE;
}

// clamp(x + 3, 0, 6) / 6
static int as_hard_sigmoid(nnk_formula *f, int value) {
  term outer = line_back_to(&f->expr, value, NO_VALUE);
  const nnk_expr_step *clamp = nnk_step_as(&f->expr, outer.base, NNK_X_CLAMP);
  if (!clamp || clamp->k0 != 0 || clamp->k1 != 6 || outer.line.shift != 0 ||
      !is_near(outer.line.scale, 1.0 / 6)) {
    return NO_VALUE;
  }
  term inner = {clamp->args[0], {1, 0}};
  if (!peel(&f->expr, &inner) || inner.line.shift != 3) return NO_VALUE;
  return unary(f, NNK_X_HARD_SIGMOID, inner.base, 1.0 / 6, 0.5);
}

static const nnk_expr_step *relu_at(const nnk_expr *expr, int value) {
  const nnk_expr_step *clamp = nnk_step_as(expr, value, NNK_X_CLAMP);
  return clamp && clamp->k0 == 0 && clamp->k1 == INFINITY ? clamp : NULL;
}

// relu(x) - relu(x - k)
static int as_clamp(nnk_formula *f, int value) {
  const nnk_expr_step *difference = nnk_step_as(&f->expr, value, NNK_X_SUB);
  if (!difference) return NO_VALUE;
  const nnk_expr_step *whole = relu_at(&f->expr, difference->args[0]);
  const nnk_expr_step *excess = relu_at(&f->expr, difference->args[1]);
  if (!whole || !excess) return NO_VALUE;
  term t = line_back_to(&f->expr, excess->args[0], whole->args[0]);
  if (t.base != whole->args[0] || t.line.scale != 1 || !(t.line.shift < 0)) return NO_VALUE;
  return unary(f, NNK_X_CLAMP, t.base, 0, -t.line.shift);
}

static int as_product(nnk_formula *f, int value) {
  const nnk_expr_step *power = nnk_step_as(&f->expr, value, NNK_X_POW);
  double k = 0;
  if (!power || !constant_at(&f->expr, power->args[1], &k)) return NO_VALUE;
  int x = power->args[0];
  if (k != 2 && k != 3) return k == 1 ? x : NO_VALUE;
  int square = nnk_formula_binary(f, NNK_X_MUL, x, x);
  return k == 2 ? square : nnk_formula_binary(f, NNK_X_MUL, square, x);
}

static nnk_status recognize_activations(nnk_rewriter *rw, nnk_node *map) {
  static int (*const forms[])(nnk_formula *, int) = {as_gated, as_unscaled, as_hard_sigmoid,
                                                     as_clamp, as_product};
  nnk_formula f = {0};
  int values[NNK_EXPR_MAX_VALUES] = {0};
  nnk_formula_read_operands(&f, map, values);
  bool found = false;
  for (int i = 0; i < map->expr->step_count && !f.overflowed; i++) {
    int value = nnk_formula_copy(&f, map->expr->steps[i], values), shorter = NO_VALUE;
    for (size_t k = 0; shorter == NO_VALUE && k < NNK_COUNT(forms); k++)
      shorter = forms[k](&f, value);
    values[NNK_EXPR_MAX_OPERANDS + i] = shorter == NO_VALUE ? value : shorter;
    found |= shorter != NO_VALUE;
  }
  if (!found || f.overflowed) return NNK_OK;
  nnk_formula_finish(&f, values[nnk_result_of(map->expr)]);
  return nnk_replace_by_formula(rw, map, &f);
}

const nnk_pass nnk_pass_recognize_activations = {
    .name = "recognize-activations",
    .summary =
        "Finds GELU, HardSwish, HardSigmoid, Clip and squares that were written out in steps",
    .root = &nnk_op_map,
    .rewrite = recognize_activations,
};
