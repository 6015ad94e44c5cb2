// clamp(select(layers)) => select(clamp(layers)), where a maximum pool, slice or concatenation does
// the selecting. The layers then take the clamp for nothing, and round a narrower range.
#include "passes/affine.h"

// A window with no tap inside the image gives the least number, which the clamp would have raised.
static bool is_plain_maximum(const nnk_node *node) {
  if (!nnk_is(node, pool) || node->attrs.pool.kind != NNK_POOL_MAX) return false;
  const nnk_window *window = &node->attrs.pool.window;
  for (int axis = 0; axis < 2; axis++) {
    int64_t pad = nnk_max(window->pad_begin[axis], window->pad_end[axis]);
    if (window->dilation[axis] != 1 || pad >= window->kernel[axis]) return false;
  }
  return true;
}

static nnk_status hoist_clamp(nnk_rewriter *rw, nnk_node *map) {
  if (!nnk_is_clamp(map) || map->keep_float) return NNK_OK;
  nnk_node select = *map->inputs[0];
  bool selects = nnk_is(&select, concat) || nnk_is(&select, slice) || is_plain_maximum(&select);
  if (!selects || !nnk_is_private(&select)) return NNK_OK;
  for (int i = 0; i < select.input_count; i++) {
    nnk_node *layer = select.inputs[i];
    if (!nnk_bounds_of(layer) || !nnk_is_private(layer) || layer->keep_float) return NNK_OK;
  }
  nnk_node **clamped = NNK_NEW(rw->scratch, nnk_node *, select.input_count);
  if (!clamped) return nnk_out_of_memory(rw->build.diag);
  for (int i = 0; i < select.input_count; i++) {
    clamped[i] = nnk_rebuild_with(rw, map, 0, select.inputs[i]);
  }
  select.inputs = clamped;
  return nnk_replace(rw, map, nnk_rebuild(rw, &select));
}

const nnk_pass nnk_pass_hoist_clamps = {
    .name = "hoist-clamps",
    .summary = "Moves a Relu or Clip above a maximum pool, slice or concatenation of layers",
    .root = &nnk_op_map,
    .rewrite = hoist_clamp,
};
