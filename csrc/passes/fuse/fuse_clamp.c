// clamp(layer(x)) => the convolution or matrix multiply, with the clamp as its bounds.
#include "passes/affine.h"

static nnk_status fuse_clamp(nnk_rewriter *rw, nnk_node *map) {
  if (!nnk_is_clamp(map)) return NNK_OK;
  nnk_node layer = *map->inputs[0];
  nnk_bounds *bounds = nnk_bounds_of(&layer);
  if (!bounds) return NNK_OK;
  if (layer.uses > 1) return nnk_decline(rw, map, "the unclamped value is read elsewhere");
  if (nnk_has_grid(&layer)) return nnk_decline(rw, map, "the unclamped value is rounded");
  if (layer.keep_float != map->keep_float) {
    return nnk_decline(rw, map, "only one of it and the layer stays in float");
  }
  const nnk_expr_step *clamp = &map->expr->steps[map->expr->step_count - 1];
  *bounds = nnk_bounds_compose(*bounds, (nnk_bounds){clamp->k0, clamp->k1});
  return nnk_replace(rw, map, nnk_rebuild(rw, &layer));
}

const nnk_pass nnk_pass_fuse_clamp = {
    .name = "fuse-clamp",
    .summary = "Makes a Relu or Clip part of the convolution or matrix multiply before it",
    .root = &nnk_op_map,
    .rewrite = fuse_clamp,
};
