// Questions that several passes ask of a node.
#pragma once

#include "passes/pass.h"

static inline bool nnk_has_grid(const nnk_node *node) { return node->grid.dtype != NNK_NO_DTYPE; }
static inline bool nnk_on_grid(const nnk_node *node) {
  return nnk_grid_of(node).dtype != NNK_NO_DTYPE;
}
static inline bool nnk_same_grid(nnk_format a, nnk_format b) {
  return a.dtype == NNK_NO_DTYPE ? b.dtype == NNK_NO_DTYPE : nnk_same_format(a, b);
}

// Whether a node's one reader may absorb it: nobody else sees its values, and they are not rounded.
static inline bool nnk_is_private(const nnk_node *node) {
  return node->uses == 1 && !nnk_has_grid(node);
}

static inline bool nnk_has_axis(int64_t axes, int axis) { return (axes >> axis & 1) != 0; }

// The size along `axis` of a result with `rank` axes that `shape` is broadcast to.
static inline nnk_dim nnk_aligned_dim(const nnk_shape *shape, int rank, int axis) {
  int own = axis - (rank - shape->rank);
  return own < 0 ? 1 : shape->dims[own];
}

// Whether broadcasting `shape` to `result` repeats nothing.
bool nnk_covers(const nnk_shape *shape, const nnk_shape *result);

// Whether x is an unrounded constant or fill whose elements are all `*value`.
bool nnk_is_uniform(const nnk_node *x, double *value);

// Whether constant folding may still make `elements` more float32 values in this graph.
bool nnk_can_fold(const nnk_graph *graph, int64_t elements);

// The clamp of a convolution or matrix multiply; NULL for any other node.
nnk_bounds *nnk_bounds_of(nnk_node *node);
// One clamp that does what `first` and then `second` do.
nnk_bounds nnk_bounds_compose(nnk_bounds first, nnk_bounds second);
bool nnk_is_unbounded(nnk_bounds bounds);
