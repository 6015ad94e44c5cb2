#include "passes/formula.h"

#include <math.h>
#include <string.h>

enum { FIRST_STEP = NNK_EXPR_MAX_OPERANDS, NO_VALUE = -1 };

const nnk_expr_step *nnk_step_as(const nnk_expr *expr, int value, nnk_expr_op op) {
  if (value < FIRST_STEP || expr->steps[value - FIRST_STEP].op != op) return NULL;
  return &expr->steps[value - FIRST_STEP];
}

static int overflow(nnk_formula *f) {
  f->overflowed = true;
  return 0;
}

static uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static bool same_step(const nnk_expr_step *a, const nnk_expr_step *b) {
  if (a->op != b->op || bits_of(a->k0) != bits_of(b->k0) || bits_of(a->k1) != bits_of(b->k1)) {
    return false;
  }
  bool commutes = a->op == NNK_X_ADD || a->op == NNK_X_MUL;
  return memcmp(a->args, b->args, sizeof a->args) == 0 ||
         (commutes && a->args[0] == b->args[1] && a->args[1] == b->args[0]);
}

static int share(nnk_formula *f, nnk_expr_step step) {
  for (int i = 0; i < f->expr.step_count; i++) {
    if (same_step(&f->expr.steps[i], &step)) return FIRST_STEP + i;
  }
  if (f->expr.step_count == NNK_EXPR_MAX_STEPS) return overflow(f);
  f->expr.steps[f->expr.step_count] = step;
  return FIRST_STEP + f->expr.step_count++;
}

int nnk_formula_constant(nnk_formula *f, float value) {
  return share(f, (nnk_expr_step){.op = NNK_X_CONST, .k0 = value});
}

static bool is_implied_by_reading(const nnk_node *x) {
  bool widens_bool = nnk_is(x, cast) && x->dtype == NNK_F32 && x->inputs[0]->dtype == NNK_BOOL;
  return (nnk_is(x, expand) || widens_bool) && !nnk_has_grid(x);
}

int nnk_formula_read(nnk_formula *f, nnk_node *x) {
  while (is_implied_by_reading(x)) x = x->inputs[0];
  double value = 0;
  if (nnk_is_uniform(x, &value)) return nnk_formula_constant(f, (float)value);
  for (int i = 0; i < f->expr.operand_count; i++) {
    if (f->operands[i] == x) return i;
  }
  if (f->expr.operand_count == NNK_EXPR_MAX_OPERANDS) return overflow(f);
  f->operands[f->expr.operand_count] = x;
  return f->expr.operand_count++;
}

// NaN, which equals nothing, unless `value` is a constant.
static float constant_or_nan(const nnk_formula *f, int value) {
  const nnk_expr_step *step = nnk_step_as(&f->expr, value, NNK_X_CONST);
  return step ? step->k0 : NAN;
}

static int clamp(nnk_formula *f, int x, nnk_bounds bounds) {
  const nnk_expr_step *inner = nnk_step_as(&f->expr, x, NNK_X_CLAMP);
  if (inner && !isnan(inner->k0) && !isnan(inner->k1)) {
    bounds = nnk_bounds_compose((nnk_bounds){inner->k0, inner->k1}, bounds);
    x = inner->args[0];
  }
  if (nnk_is_unbounded(bounds)) return x;
  return share(f,
               (nnk_expr_step){NNK_X_CLAMP, {(uint8_t)x}, (float)bounds.low, (float)bounds.high});
}

// `x op k` for a constant k, if it has a simpler form with the same value.
static int with_constant(nnk_formula *f, nnk_expr_op op, int x, float k) {
  if (isnan(k)) return NO_VALUE;
  if (op == NNK_X_MAX) return clamp(f, x, (nnk_bounds){k, INFINITY});
  if (op == NNK_X_MIN) return clamp(f, x, (nnk_bounds){-INFINITY, k});
  if (op == NNK_X_ADD || op == NNK_X_SUB) return k == 0 ? x : NO_VALUE;
  if (op == NNK_X_MUL || op == NNK_X_DIV || op == NNK_X_PRELU) return k == 1 ? x : NO_VALUE;
  return NO_VALUE;
}

static int shortcut(nnk_formula *f, nnk_expr_step step) {
  int a = step.args[0], b = step.args[1];
  switch (step.op) {
    case NNK_X_CLAMP:
      if (isnan(step.k0) || isnan(step.k1)) return NO_VALUE;
      return clamp(f, a, (nnk_bounds){step.k0, step.k1});
    case NNK_X_NEG: {
      const nnk_expr_step *inner = nnk_step_as(&f->expr, a, NNK_X_NEG);
      return inner ? inner->args[0] : NO_VALUE;
    }
    case NNK_X_SELECT:
      if (!nnk_step_as(&f->expr, a, NNK_X_CONST)) return NO_VALUE;
      return constant_or_nan(f, a) != 0 ? b : step.args[2];
    case NNK_X_ADD:
    case NNK_X_MUL:
    case NNK_X_MIN:
    case NNK_X_MAX:
      if (!isnan(constant_or_nan(f, a))) return with_constant(f, step.op, b, constant_or_nan(f, a));
      return with_constant(f, step.op, a, constant_or_nan(f, b));
    default:
      return with_constant(f, step.op, a, constant_or_nan(f, b));
  }
}

int nnk_formula_step(nnk_formula *f, nnk_expr_step step) {
  int arity = nnk_expr_op_operands(step.op), constants = 0;
  float arguments[NNK_EXPR_MAX_OPERANDS] = {0};
  for (int i = 0; i < arity; i++) {
    constants += nnk_step_as(&f->expr, step.args[i], NNK_X_CONST) != NULL;
    arguments[i] = constant_or_nan(f, step.args[i]);
  }
  if (arity == 0) return nnk_formula_constant(f, step.k0);
  if (constants == arity) {
    nnk_expr alone = {arity, 1, {{step.op, {0, 1, 2}, step.k0, step.k1}}};
    return nnk_formula_constant(f, nnk_expr_evaluate(&alone, arguments));
  }
  int simpler = shortcut(f, step);
  return simpler != NO_VALUE ? simpler : share(f, step);
}

int nnk_formula_binary(nnk_formula *f, nnk_expr_op op, int a, int b) {
  return nnk_formula_step(f, (nnk_expr_step){(uint8_t)op, {(uint8_t)a, (uint8_t)b}});
}

static nnk_expr_step renumbered(nnk_expr_step step, const int *values) {
  int arity = nnk_expr_op_operands(step.op);
  for (int i = 0; i < 3; i++) step.args[i] = i < arity ? (uint8_t)values[step.args[i]] : 0;
  return step;
}

int nnk_formula_copy(nnk_formula *f, nnk_expr_step step, const int *values) {
  return nnk_formula_step(f, renumbered(step, values));
}

int nnk_formula_inline(nnk_formula *f, const nnk_expr *expr, int *values) {
  for (int i = 0; i < expr->step_count; i++) {
    values[FIRST_STEP + i] = nnk_formula_copy(f, expr->steps[i], values);
  }
  return values[nnk_result_of(expr)];
}

void nnk_formula_read_operands(nnk_formula *f, const nnk_node *map, int *values) {
  for (int i = 0; i < map->input_count; i++) values[i] = nnk_formula_read(f, map->inputs[i]);
}

void nnk_formula_finish(nnk_formula *f, int result) {
  nnk_expr *expr = &f->expr;
  bool needed[NNK_EXPR_MAX_VALUES] = {0};
  needed[result] = true;
  for (int i = expr->step_count - 1; i >= 0; i--) {
    int arity = needed[FIRST_STEP + i] ? nnk_expr_op_operands(expr->steps[i].op) : 0;
    for (int k = 0; k < arity; k++) needed[expr->steps[i].args[k]] = true;
  }
  int values[NNK_EXPR_MAX_VALUES] = {0};
  nnk_expr kept = {0};
  for (int i = 0; i < expr->operand_count; i++) {
    if (!needed[i]) continue;
    values[i] = kept.operand_count;
    f->operands[kept.operand_count++] = f->operands[i];
  }
  for (int i = 0; i < expr->step_count; i++) {
    if (!needed[FIRST_STEP + i]) continue;
    values[FIRST_STEP + i] = FIRST_STEP + kept.step_count;
    kept.steps[kept.step_count++] = renumbered(expr->steps[i], values);
  }
  *expr = kept;
}

static nnk_node *emit(nnk_rewriter *rw, const nnk_node *map, const nnk_formula *f) {
  if (f->expr.operand_count == 0) {
    const float none[NNK_EXPR_MAX_OPERANDS] = {0};
    return nnk_scalar(&rw->build, map->dtype, nnk_expr_evaluate(&f->expr, none));
  }
  nnk_node *x = f->operands[0];
  // A map with no grid ends its operand's, which decides whether a layer after it is an integer
  // one.
  bool is_copy = f->expr.step_count == 0 && x->dtype == map->dtype;
  if (is_copy && (nnk_has_grid(map) || !nnk_on_grid(x))) return x;
  return nnk_expression(&rw->build, &f->expr, f->operands, map->dtype);
}

nnk_status nnk_replace_by_formula(nnk_rewriter *rw, nnk_node *map, const nnk_formula *f) {
  nnk_node *result = nnk_rounded(rw, emit(rw, map, f), map->grid);
  if (result && !nnk_shape_equal(&result->shape, &map->shape)) {
    result = nnk_expand(&rw->build, result, &map->shape);
  }
  return nnk_replace(rw, map, result);
}
