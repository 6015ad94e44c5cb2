// normalize(move(x)) => move(normalize(x)), and the same for a reduction of a transpose. Statistics
// are then taken in the layout that x was computed in, and the moves around them cancel.
#include "passes/chain.h"

static nnk_status hoist_normalize(nnk_rewriter *rw, nnk_node *normalize, const nnk_chain *chain) {
  int64_t axes = normalize->attrs.normalize.axes;
  axes &= nnk_long_axes(&normalize->shape, normalize->shape.rank);
  for (int i = 0; i < chain->length; i++) {
    nnk_axis_match match = nnk_trace_axes(chain->moves[i], axes);
    if (axes == 0 || match.result != axes) return NNK_OK;
    axes = match.input;
  }
  nnk_node prototype = *normalize;
  prototype.attrs.normalize.axes = axes;
  nnk_node *hoisted = nnk_rebuild_with(rw, &prototype, 0, chain->source);
  return nnk_replace(rw, normalize, nnk_replay(rw, chain, hoisted));
}

static nnk_status hoist_reduce(nnk_rewriter *rw, nnk_node *reduce, const nnk_node *transpose) {
  nnk_node prototype = *reduce;
  prototype.attrs.reduce.axes = nnk_trace_axes(transpose, reduce->attrs.reduce.axes).input;
  prototype.attrs.reduce.keepdims = true;
  if (prototype.attrs.reduce.axes == 0) return NNK_OK;
  nnk_node *hoisted = nnk_rebuild_with(rw, &prototype, 0, transpose->inputs[0]);
  nnk_node *moved = nnk_rebuild_with(rw, transpose, 0, hoisted);
  return nnk_replace(rw, reduce, nnk_reshape(&rw->build, moved, &reduce->shape));
}

static nnk_status hoist_reduction(nnk_rewriter *rw, nnk_node *node) {
  if (!nnk_is(node, normalize) && !nnk_is(node, reduce)) return NNK_OK;
  nnk_chain chain = nnk_chain_to(node->inputs[0]);
  if (chain.length == 0 || chain.source->input_count == 0) return NNK_OK;
  if (nnk_is(node, normalize)) return hoist_normalize(rw, node, &chain);
  if (chain.length > 1 || !nnk_is(chain.moves[0], transpose)) return NNK_OK;
  return hoist_reduce(rw, node, chain.moves[0]);
}

const nnk_pass nnk_pass_hoist_reductions = {
    .name = "hoist-reductions",
    .summary = "Moves a normalisation or reduction above the transposes before it",
    .rewrite = hoist_reduction,
};
