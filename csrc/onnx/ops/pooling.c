// Pools over a sliding window. Global pools are reductions.
#include "onnx/call.h"

// Rounding the size up adds a window, unless that one would start past the input.
static void round_size_up(nnk_call *c, const nnk_node *image, nnk_window *window, int axis) {
  int64_t stride = window->stride[axis], *end = &window->pad_end[axis];
  int64_t extent = (window->kernel[axis] - 1) * window->dilation[axis] + 1;
  nnk_dim dim = image->shape.dims[2 + axis];
  if (nnk_is_symbolic(dim) && extent >= *end + stride) {
    *end += stride - 1;
    return;
  }
  int64_t reach = nnk_static_size(c, dim) + window->pad_begin[axis];
  int64_t last_start = nnk_round_up(reach + *end - extent, stride);
  if (last_start >= reach) last_start -= stride;
  *end = nnk_max(last_start + extent - reach, 0);
}

static bool read_pool(nnk_call *c, nnk_node *x, const nnk_node *image, nnk_pool_attrs *pool) {
  if (!image || !nnk_read_window(c, x, NULL, &pool->window)) return false;
  nnk_apply_auto_pad(c, image, &pool->window);
  bool counted = nnk_attr_int(c, "count_include_pad", 0), ceil = nnk_attr_int(c, "ceil_mode", 0);
  for (int i = 0; i < 2; i++) {
    int64_t declared_end = pool->window.pad_end[i];
    if (ceil) round_size_up(c, image, &pool->window, i);
    if (!counted) continue;
    pool->counted_pad_begin[i] = pool->window.pad_begin[i];
    pool->counted_pad_end[i] = nnk_min(declared_end, pool->window.pad_end[i]);
  }
  return nnk_ok(c);
}

static nnk_node *pooled(nnk_call *c, nnk_node *x, nnk_pool_kind kind) {
  nnk_node *image = nnk_as_image(c->b, x);
  nnk_pool_attrs pool = {.kind = kind};
  if (!read_pool(c, x, image, &pool)) return NULL;
  nnk_node *result = nnk_pooling(c->b, image, &pool);
  return image == x ? result : nnk_remove_axis(c->b, result, 2);
}

nnk_node *nnk_import_average_pool(nnk_call *c, nnk_node *x) {
  return pooled(c, x, NNK_POOL_AVERAGE);
}

static nnk_node *average_pool(nnk_call *c) { return nnk_import_average_pool(c, c->x); }

static nnk_node *lp_pool(nnk_call *c) {
  double p = (double)nnk_attr_int(c, "p", 2);
  nnk_node *powers = nnk_binary_with(c->b, NNK_X_POW, nnk_unary(c->b, NNK_X_ABS, c->x), p);
  return nnk_binary_with(c->b, NNK_X_POW, pooled(c, powers, NNK_POOL_SUM), 1 / p);
}

static nnk_node *max_pool(nnk_call *c) {
  if (c->x->dtype != NNK_F32 && nnk_dtype_size(c->x->dtype) > 2)
    return nnk_unsupported(c, "integers may have 8 or 16 bits. Add a Cast");
  return nnk_cast(c->b, pooled(c, nnk_cast(c->b, c->x, NNK_F32), NNK_POOL_MAX), c->x->dtype);
}

#define WINDOW "auto_pad ceil_mode dilations kernel_shape pads strides"

const nnk_operator nnk_pooling_operators[] = {
    {{"AveragePool", 1, "float", WINDOW " count_include_pad", "pool", "1-D and 2-D."},
     1,
     1,
     average_pool},
    {{"LpPool", 2, "float", WINDOW " p", "pool map", "1-D and 2-D."}, 1, 1, lp_pool},
    {{"MaxPool", 1, "float, integer", WINDOW " storage_order", "pool", "1-D and 2-D."},
     1,
     1,
     max_pool,
     .flags = NNK_MOVES_VALUES},
    {{0}},
};
