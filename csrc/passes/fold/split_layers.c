// slice(layer(x, w)) => layer(x, slice(w)), along the output channels. It pays when channels go
// unread, or when a part has its own bias or scale to fold, as queries, keys and values do.
#include "passes/affine.h"
#include "passes/chain.h"

typedef struct readers {
  int slices;
  int64_t channels;  // in those slices together
  bool has_affine;   // one of them goes on to a scale or shift
} readers;

static bool is_channel_slice(const nnk_node *node) {
  if (!nnk_is(node, slice) || nnk_has_grid(node)) return false;
  nnk_node *layer = node->inputs[0];
  if (!nnk_has_free_weights(layer) || nnk_has_grid(layer)) return false;
  if (!nnk_is(layer, matmul) && !(nnk_is(layer, conv) && layer->attrs.conv.groups == 1))
    return false;
  const nnk_slice_attrs *slice = &node->attrs.slice;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    bool is_plain = axis == nnk_channel_axis(layer)
                        ? slice->start[axis] >= 0 && slice->size[axis] > 0
                        : slice->start[axis] == 0 && slice->size[axis] == layer->shape.dims[axis];
    if (!is_plain || slice->step[axis] != 1) return false;
  }
  return true;
}

// Indexed by node id: whether to split that slice off.
static bool *choose_slices(const nnk_graph *graph, nnk_arena *scratch) {
  readers *of = NNK_NEW(scratch, readers, graph->id_count);
  bool *chosen = NNK_NEW(scratch, bool, graph->id_count);
  if (!of || !chosen) return NULL;
  NNK_FOR_NODES(node, graph) {
    if (is_channel_slice(node)) {
      of[node->inputs[0]->id].slices++;
      of[node->inputs[0]->id].channels += node->shape.dims[nnk_channel_axis(node->inputs[0])];
    }
    int operand = nnk_is(node, map) ? nnk_affine_operand(node) : -1;
    if (operand < 0) continue;
    nnk_chain chain = nnk_chain_to(node->inputs[operand]);
    if (chain.is_private && chain.source->uses == 1 && is_channel_slice(chain.source)) {
      nnk_node *layer = chain.source->inputs[0];
      of[layer->id].has_affine |= nnk_is_unbounded(*nnk_bounds_of(layer));
    }
  }
  NNK_FOR_NODES(node, graph) {
    if (!is_channel_slice(node)) continue;
    const nnk_node *layer = node->inputs[0];
    readers all = of[layer->id];
    chosen[node->id] = all.slices == layer->uses && (all.has_affine || all.slices == 1) &&
                       all.channels <= layer->shape.dims[nnk_channel_axis(layer)];
  }
  return chosen;
}

typedef struct choice {
  int id_count;
  const bool *chosen;
} choice;

static nnk_status split_layer(nnk_rewriter *rw, nnk_node *slice) {
  if (!is_channel_slice(slice)) return NNK_OK;
  const nnk_graph *graph = rw->build.graph;
  if (!rw->state) {
    choice made = {graph->id_count, choose_slices(graph, rw->scratch)};
    if (made.chosen) rw->state = nnk_arena_copy(rw->scratch, &made, sizeof made);
    if (!rw->state) return nnk_out_of_memory(rw->build.diag);
  }
  const choice *plan = rw->state;
  const nnk_node *layer = slice->inputs[0];
  if (slice->id >= plan->id_count || !plan->chosen[slice->id] ||
      !nnk_can_fold(graph, 2 * nnk_shape_elements(&layer->inputs[1]->shape))) {
    return NNK_OK;
  }
  int axis = nnk_channel_axis(layer);
  int64_t first = slice->attrs.slice.start[axis], count = slice->shape.dims[axis];
  return nnk_replace(rw, slice, nnk_narrow_layer(rw, layer, layer->inputs[0], first, count));
}

const nnk_pass nnk_pass_split_layers = {
    .name = "split-layers",
    .summary = "Computes slices of a layer's channels separately, where that removes work",
    .root = &nnk_op_slice,
    .rewrite = split_layer,
};
