// A map under construction. Equal operands and equal steps are shared, and steps that change
// nothing are left out, so the result has the same values as the steps that were asked for.
#pragma once

#include "passes/match.h"

// Values are numbered as in nnk_expr. Start from {0}.
typedef struct nnk_formula {
  nnk_expr expr;
  nnk_node *operands[NNK_EXPR_MAX_OPERANDS];
  bool overflowed;  // too many operands or steps: the values returned since then mean nothing
} nnk_formula;

// Reads x; a uniform constant becomes a step, an expand a broadcast, and a cast of bools nothing.
int nnk_formula_read(nnk_formula *f, nnk_node *x);
int nnk_formula_constant(nnk_formula *f, float value);
int nnk_formula_step(nnk_formula *f, nnk_expr_step step);
int nnk_formula_binary(nnk_formula *f, nnk_expr_op op, int a, int b);

enum { NNK_EXPR_MAX_VALUES = NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS };

// Adds a step of another expression, whose value i is values[i] here.
int nnk_formula_copy(nnk_formula *f, nnk_expr_step step, const int *values);
// Adds all the steps of `expr`, given its operands in `values`, which has room for its steps too.
int nnk_formula_inline(nnk_formula *f, const nnk_expr *expr, int *values);
// Reads a map's operands into `values`.
void nnk_formula_read_operands(nnk_formula *f, const nnk_node *map, int *values);

// Drops all that `result` does not depend on, and makes it the expression's result.
void nnk_formula_finish(nnk_formula *f, int result);
// Replaces `map` by a finished formula, broadcast to its shape.
nnk_status nnk_replace_by_formula(nnk_rewriter *rw, nnk_node *map, const nnk_formula *f);

// ---- Reading expressions

static inline int nnk_result_of(const nnk_expr *expr) {
  return expr->step_count ? NNK_EXPR_MAX_OPERANDS + expr->step_count - 1 : 0;
}
// The step that gives `value` if it is an `op`, or NULL.
const nnk_expr_step *nnk_step_as(const nnk_expr *expr, int value, nnk_expr_op op);
