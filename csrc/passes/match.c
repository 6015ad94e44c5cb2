#include "passes/match.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"

bool nnk_covers(const nnk_shape *shape, const nnk_shape *result) {
  for (int axis = 0; axis < result->rank; axis++) {
    if (nnk_aligned_dim(shape, result->rank, axis) != result->dims[axis]) return false;
  }
  return true;
}

bool nnk_is_uniform(const nnk_node *x, double *value) {
  if (!nnk_is_known(x) || nnk_has_grid(x)) return false;
  if (nnk_is(x, constant)) {
    size_t count = (size_t)nnk_shape_elements(&x->shape), size = nnk_dtype_size(x->dtype);
    const unsigned char *bytes = x->data;
    if (count == 0 || memcmp(bytes, bytes + size, (count - 1) * size) != 0) return false;
  }
  *value = nnk_real_at(x, 0);
  return true;
}

bool nnk_can_fold(const nnk_graph *graph, int64_t elements) {
  return elements <= (NNK_MAX_FOLDED_BYTES - graph->folded_bytes) / (int64_t)sizeof(float);
}

nnk_bounds *nnk_bounds_of(nnk_node *node) {
  if (node->dtype != NNK_F32) return NULL;
  if (nnk_is(node, conv) || nnk_is(node, conv_transpose)) return &node->attrs.conv.bounds;
  return nnk_is(node, matmul) ? &node->attrs.matmul.bounds : NULL;
}

nnk_bounds nnk_bounds_compose(nnk_bounds first, nnk_bounds second) {
  return (nnk_bounds){fmin(fmax(fmin(first.low, first.high), second.low), second.high),
                      fmin(fmax(first.high, second.low), second.high)};
}

bool nnk_is_unbounded(nnk_bounds bounds) {
  return bounds.low == -INFINITY && bounds.high == INFINITY;
}
