// g(f(x), y) => one map. Both are evaluated in float32, so no bit changes. A value with several
// readers joins in once they have all become one map, which is how diamonds fuse.
#include "passes/formula.h"

static const char *obstacle(const nnk_node *inner, const nnk_node *map) {
  int reads = 0;
  for (int i = 0; i < map->input_count; i++) reads += map->inputs[i] == inner;
  if (nnk_has_grid(inner)) return "its result is rounded";
  if (inner->keep_float != map->keep_float) return "only one of it and its reader stays in float";
  if (inner->hints != map->hints) return "the vendor treats it and its reader differently";
  if (inner->uses > reads) return "its result is read elsewhere";
  if (!nnk_covers(&inner->shape, &map->shape)) return "a broadcast would repeat its work";
  return NULL;
}

static int inline_inner(nnk_formula *f, const nnk_node *inner) {
  int values[NNK_EXPR_MAX_VALUES] = {0};
  nnk_formula_read_operands(f, inner, values);
  int result = nnk_formula_inline(f, inner->expr, values);
  if (inner->dtype != NNK_BOOL || nnk_step_as(&f->expr, result, NNK_X_EQUAL) ||
      nnk_step_as(&f->expr, result, NNK_X_LESS) ||
      nnk_step_as(&f->expr, result, NNK_X_LESS_EQUAL)) {
    return result;
  }
  // Storing a bool would have made it 0 or 1.
  int one = nnk_formula_constant(f, 1), zero = nnk_formula_constant(f, 0);
  nnk_expr_step truth = {NNK_X_SELECT, {(uint8_t)result, (uint8_t)one, (uint8_t)zero}};
  return nnk_formula_step(f, truth);
}

static nnk_formula fused(const nnk_node *inner, const nnk_node *map) {
  nnk_formula f = {0};
  int result = inline_inner(&f, inner);
  int values[NNK_EXPR_MAX_VALUES] = {0};
  for (int i = 0; i < map->input_count; i++) {
    values[i] = map->inputs[i] == inner ? result : nnk_formula_read(&f, map->inputs[i]);
  }
  nnk_formula_finish(&f, nnk_formula_inline(&f, map->expr, values));
  return f;
}

static nnk_status fuse_maps(nnk_rewriter *rw, nnk_node *map) {
  for (int i = 0; i < map->input_count; i++) {
    const nnk_node *inner = map->inputs[i];
    if (!nnk_is(inner, map)) continue;
    const char *reason = obstacle(inner, map);
    if (!reason) {
      nnk_formula f = fused(inner, map);
      if (!f.overflowed) return nnk_replace_by_formula(rw, map, &f);
      reason = "one expression would have too many steps or operands";
    }
    nnk_decline(rw, inner, "%s", reason);
  }
  return NNK_OK;
}

const nnk_pass nnk_pass_fuse_maps = {
    .name = "fuse-maps",
    .summary = "Joins a chain of elementwise operations into one expression",
    .root = &nnk_op_map,
    .rewrite = fuse_maps,
};
