// round(op(x)) => op(x) with that grid. A QuantizeLinear and DequantizeLinear pair is imported as
// such a rounding. It commutes with moving values, so it first passes up through moves.
#include "passes/match.h"

static bool rounds_its_result(nnk_node *node) {
  return nnk_bounds_of(node) || nnk_is(node, map) || nnk_is(node, pool) || nnk_is(node, resample) ||
         nnk_is(node, softmax) || nnk_is(node, normalize) ||
         (nnk_is(node, reduce) && node->attrs.reduce.kind != NNK_REDUCE_PRODUCT);
}

static nnk_node *with_rounded_inputs(nnk_rewriter *rw, const nnk_node *move, nnk_format grid) {
  nnk_node prototype = *move;
  prototype.inputs = NNK_NEW(rw->scratch, nnk_node *, move->input_count);
  if (!prototype.inputs) return nnk_refuse(&rw->build, NNK_NO_MEMORY, "out of memory");
  for (int i = 0; i < move->input_count; i++)
    prototype.inputs[i] = nnk_rounded(rw, move->inputs[i], grid);
  return nnk_rebuild(rw, &prototype);
}

static nnk_status fold_rounding(nnk_rewriter *rw, nnk_node *map) {
  if (map->expr->step_count > 0 || map->input_count != 1 || !nnk_has_grid(map)) return NNK_OK;
  nnk_node *x = map->inputs[0];
  if (nnk_same_grid(nnk_grid_of(x), map->grid)) return nnk_replace(rw, map, x);
  if (x->dtype != NNK_F32 || x->keep_float || nnk_on_grid(x)) return NNK_OK;
  if (x->uses > 1) return nnk_decline(rw, map, "the unrounded value is read elsewhere");
  if (nnk_is(x, reshape) || nnk_is(x, transpose) || nnk_is(x, concat)) {
    return nnk_replace(rw, map, with_rounded_inputs(rw, x, map->grid));
  }
  if (!nnk_is(x, input) && !rounds_its_result(x)) return NNK_OK;
  x->grid = map->grid;
  if (!nnk_is(x, input)) x->name = NULL;
  return nnk_replace(rw, map, x);
}

const nnk_pass nnk_pass_fold_rounding = {
    .name = "fold-rounding",
    .summary = "Makes a quantize and dequantize pair the grid of the node before it",
    .root = &nnk_op_map,
    .rewrite = fold_rounding,
};
