// x * 1, x + 0, - -x, max(x, k) and their kin => their shortest form with the same value. Uniform
// constants become steps, and an expanded operand is read as a broadcast.
#include "passes/formula.h"

// Every change that a formula makes removes an operand or a step, or swaps one for another kind.
static bool differs(const nnk_formula *f, const nnk_node *map) {
  if (f->expr.operand_count != map->input_count) return true;
  if (f->expr.step_count != map->expr->step_count) return true;
  for (int i = 0; i < map->input_count; i++) {
    if (f->operands[i] != map->inputs[i]) return true;
  }
  return false;
}

static nnk_status simplify_map(nnk_rewriter *rw, nnk_node *map) {
  if (map->expr->step_count == 0 && nnk_has_grid(map)) return NNK_OK;  // only a rounding
  nnk_formula f = {0};
  int values[NNK_EXPR_MAX_VALUES] = {0};
  nnk_formula_read_operands(&f, map, values);
  nnk_formula_finish(&f, nnk_formula_inline(&f, map->expr, values));
  return f.overflowed || !differs(&f, map) ? NNK_OK : nnk_replace_by_formula(rw, map, &f);
}

const nnk_pass nnk_pass_simplify_maps = {
    .name = "simplify-maps",
    .summary = "Removes elementwise steps that change nothing, and inlines scalars and broadcasts",
    .root = &nnk_op_map,
    .rewrite = simplify_map,
};
