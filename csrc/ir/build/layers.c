// Layers, and the operations that only the host has.
#include <math.h>

#include "ir/internal.h"

static const nnk_bounds UNBOUNDED = {-INFINITY, INFINITY};

// Emits a layer whose third operand is a bias or NULL. A bias that the layer cannot hold is added
// after it: to each channel of an image, or else by broadcasting.
static nnk_node *emit_with_bias(nnk_builder *b, nnk_node *prototype, bool per_plane) {
  nnk_node *bias = nnk_materialize(b, prototype->inputs[2]);
  const nnk_shape *w = &prototype->inputs[1]->shape;
  bool held = bias && nnk_is_known(bias) && !bias->grid.dtype && bias->shape.rank == 1 &&
              nnk_shape_is_static(&bias->shape) &&
              (per_plane || bias->shape.dims[0] == w->dims[w->rank - 1]);
  prototype->inputs[2] = bias;
  prototype->input_count = held ? 3 : 2;
  nnk_node *layer = nnk_emit(b, prototype);
  if (!layer || !bias || held) return layer;
  if (per_plane) bias = nnk_reshape(b, bias, &(nnk_shape){4, {1, layer->shape.dims[1], 1, 1}});
  return nnk_binary(b, NNK_X_ADD, layer, bias);
}

static nnk_node *convolution(nnk_builder *b, nnk_node *prototype, const nnk_window *window,
                             int64_t groups) {
  const nnk_node *w = prototype->inputs[1];
  if (!w) return NULL;
  prototype->attrs.conv = (nnk_conv_attrs){UNBOUNDED, *window, groups, 0};
  for (int i = 0; i < 2 && w->shape.rank == 4; i++)
    prototype->attrs.conv.window.kernel[i] = w->shape.dims[2 + i];
  return emit_with_bias(b, prototype, true);
}

nnk_node *nnk_convolve(nnk_builder *b, nnk_node *x, nnk_node *w, nnk_node *bias,
                       const nnk_window *window, int64_t groups) {
  return convolution(b, &NNK_PROTOTYPE(conv, x, w, bias), window, groups);
}

nnk_node *nnk_convolve_transposed(nnk_builder *b, nnk_node *x, nnk_node *w, nnk_node *bias,
                                  const nnk_window *window, int64_t groups) {
  return convolution(b, &NNK_PROTOTYPE(conv_transpose, x, w, bias), window, groups);
}

static nnk_node *with_rank(nnk_builder *b, nnk_node *x, int rank) {
  if (!x) return NULL;
  nnk_shape shape = {rank, {0}};
  for (int axis = 0, added = rank - x->shape.rank; axis < rank; axis++)
    shape.dims[axis] = axis < added ? 1 : x->shape.dims[axis - added];
  return nnk_reshape(b, x, &shape);
}

nnk_node *nnk_matmul(nnk_builder *b, nnk_node *x, nnk_node *y, nnk_node *bias) {
  if (!x || !y) return NULL;
  if (!x->shape.rank || !y->shape.rank)
    return nnk_refuse(b, NNK_BAD_MODEL, "a matrix product cannot take a scalar (rank 0) operand");
  bool row = x->shape.rank == 1, column = y->shape.rank == 1;
  int rank = (int)nnk_max(nnk_max(x->shape.rank, y->shape.rank), 2);
  if (column) y = nnk_reshape(b, y, &(nnk_shape){2, {y->shape.dims[0], 1}});
  x = with_rank(b, x, rank);
  y = with_rank(b, y, rank);
  if (!y) return NULL;
  nnk_node prototype = NNK_PROTOTYPE(matmul, x, y, bias);
  prototype.attrs.matmul.bounds = UNBOUNDED;
  nnk_node *product = emit_with_bias(b, &prototype, false);
  if (!product) return NULL;
  nnk_shape shape = product->shape;
  if (row) shape.dims[shape.rank - 2] = shape.dims[shape.rank - 1];
  shape.rank -= row + column;
  return nnk_reshape(b, product, &shape);
}

nnk_node *nnk_pooling(nnk_builder *b, nnk_node *x, const nnk_pool_attrs *pool) {
  nnk_node prototype = NNK_PROTOTYPE(pool, x);
  prototype.attrs.pool = *pool;
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_reduction(nnk_builder *b, nnk_node *x, nnk_reduce_kind kind, int64_t axes,
                        bool keepdims) {
  if (!axes && kind != NNK_REDUCE_VARIANCE) return b->status == NNK_OK ? x : NULL;
  nnk_node prototype = NNK_PROTOTYPE(reduce, x);
  prototype.attrs.reduce = (nnk_reduce_attrs){kind, axes, keepdims};
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_resize(nnk_builder *b, nnk_node *x, const nnk_resample_attrs *resample) {
  nnk_node prototype = NNK_PROTOTYPE(resample, x);
  prototype.attrs.resample = *resample;
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_softmax(nnk_builder *b, nnk_node *x, int axis, bool logarithm) {
  nnk_node prototype = NNK_PROTOTYPE(softmax, x);
  prototype.attrs.along = (nnk_axis_attrs){axis, logarithm};
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_normalize(nnk_builder *b, nnk_node *x, int64_t axes, bool centred, double epsilon) {
  nnk_node prototype = NNK_PROTOTYPE(normalize, x);
  prototype.attrs.normalize = (nnk_normalize_attrs){axes, centred, epsilon};
  return nnk_emit(b, &prototype);
}

static nnk_node *on_host(nnk_builder *b, nnk_node *prototype, nnk_host_call call) {
  prototype->attrs.host = call;
  return nnk_emit(b, prototype);
}

nnk_node *nnk_gather(nnk_builder *b, nnk_node *x, nnk_node *indices, int axis) {
  return on_host(b, &NNK_PROTOTYPE(gather, x, indices), (nnk_host_call){NNK_HOST_GATHER, {axis}});
}

nnk_node *nnk_gather_elements(nnk_builder *b, nnk_node *x, nnk_node *indices, int axis) {
  return on_host(b, &NNK_PROTOTYPE(gather_elements, x, indices),
                 (nnk_host_call){NNK_HOST_GATHER_ELEMENTS, {axis}});
}

nnk_node *nnk_scatter(nnk_builder *b, nnk_node *x, nnk_node *indices, nnk_node *updates, int axis,
                      nnk_combine combine) {
  return on_host(b, &NNK_PROTOTYPE(scatter, x, indices, updates),
                 (nnk_host_call){NNK_HOST_SCATTER, {axis, combine}});
}

nnk_node *nnk_scan(nnk_builder *b, nnk_node *x, int axis, nnk_combine combine, bool exclusive,
                   bool reverse) {
  return on_host(b, &NNK_PROTOTYPE(scan, x),
                 (nnk_host_call){NNK_HOST_SCAN, {axis, combine, exclusive, reverse}});
}

nnk_node *nnk_top_indices(nnk_builder *b, nnk_node *x, int axis, int64_t k, bool largest,
                          bool last) {
  return on_host(b, &NNK_PROTOTYPE(top_indices, x),
                 (nnk_host_call){NNK_HOST_TOP_INDICES, {axis, k, largest, last}});
}

nnk_node *nnk_extreme_index(nnk_builder *b, nnk_node *x, int axis, bool largest, bool last) {
  return on_host(b, &NNK_PROTOTYPE(top_indices, x),
                 (nnk_host_call){NNK_HOST_TOP_INDICES, {axis, 1, largest, last, !largest}});
}

// With enough channels, those are a vector's lanes.
nnk_node *nnk_sampled(nnk_builder *b, nnk_node *x, nnk_node *const *positions,
                      nnk_filter_kind filter, nnk_outside outside) {
  enum { MANY_CHANNELS = 6 };
  if (!x) return NULL;
  int axes = x->shape.rank == 5 ? 3 : 2;
  bool channels_last = x->shape.rank == axes + 2 && x->shape.dims[1] >= MANY_CHANNELS;
  if (channels_last) x = nnk_move_axis(b, x, 1, axes + 1);
  nnk_node *inputs[] = {x, positions[0], positions[1], positions[axes - 1]};
  x = on_host(b, &(nnk_node){.op = &nnk_op_sample, .inputs = inputs, .input_count = 1 + axes},
              (nnk_host_call){NNK_HOST_SAMPLE, {channels_last, filter, outside}});
  return channels_last ? nnk_move_axis(b, x, 3, 1) : x;
}

nnk_node *nnk_suppress(nnk_builder *b, nnk_node *boxes, nnk_node *scores, nnk_node *overlap,
                       nnk_node *least, int64_t most, bool centred) {
  overlap = nnk_reshape(b, overlap, &(nnk_shape){0});
  least = nnk_reshape(b, least, &(nnk_shape){0});
  return on_host(b, &NNK_PROTOTYPE(suppress, boxes, scores, overlap, least),
                 (nnk_host_call){NNK_HOST_SUPPRESS, {most, centred}});
}
