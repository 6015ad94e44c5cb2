// Pools and reductions.
#include <math.h>

#include "base/limits.h"
#include "sim/tuning.h"
#include "tiling/lower/lower.h"

static int64_t within_limit(int64_t size, int64_t limit) {
  return limit ? nnk_min(size, limit) : size;
}

// The largest part of a window that the pool engine takes at once.
static void choose_piece(const nnk_lowering *lw, int64_t rows, int64_t columns, int64_t *piece) {
  const nnk_figures *has = &lw->lowered->target->has;
  piece[1] = within_limit(within_limit(columns, has->max_pool_width), has->max_pool_area);
  piece[0] = within_limit(within_limit(rows, has->max_pool_height), has->max_pool_area / piece[1]);
  for (int i = 0; i < 2; i++) piece[i] = nnk_min(piece[i], NNK_MAX_WINDOW);
}

nnk_value nnk_lower_pool(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  const nnk_pool_attrs *attrs = &node->attrs.pool;
  nnk_value *x = nnk_value_of(lw, 0);
  if (nnk_is_empty(x))
    return nnk_filled_value(lw, nnk_stored_format(node), &node->shape,
                            attrs->kind == NNK_POOL_MAX ? -INFINITY : 0);
  nnk_parameters parameters = {0};
  nnk_pool *pool = &parameters.pool;
  pool->kind = attrs->kind;
  pool->window = attrs->window;
  pool->sum_bits = attrs->sum_bits;
  for (int i = 0; i < 2; i++) {
    pool->counted_begin[i] = -attrs->counted_pad_begin[i];
    pool->counted_end[i] = x->shape.dims[2 + i] + attrs->counted_pad_end[i];
  }
  choose_piece(lw, attrs->window.kernel[0], attrs->window.kernel[1], pool->piece);
  nnk_layout layout = nnk_default_layout(&x->shape, true);
  nnk_access image = nnk_read(lw, x, &layout);
  layout = nnk_default_layout(&node->shape, true);
  nnk_lowered_op op = {
      .kind = &nnk_stage_pool, .parameters = &parameters, .operand_count = 1, .operands = &image};
  return nnk_compute(lw, op, nnk_stored_format(node), &layout, &node->shape);
}

static int64_t jobs_for(const nnk_lowering *lw, const int64_t *image) {
  int64_t cores = lw->lowered->target->has.cores;
  bool shared = image[NNK_Y] * image[NNK_X] * image[NNK_C] >= NNK_ELEMENTS_FOR_THREADS &&
                image[NNK_Y] * image[NNK_X] >= NNK_PIXELS_FOR_THREADS && image[NNK_N] < cores;
  return shared && !lw->lowered->target->has.is_npu ? cores : 1;
}

nnk_storage *nnk_accumulate(nnk_lowering *lw, nnk_reduce *reduce, nnk_access image) {
  choose_piece(lw, image.shape[NNK_Y], image.shape[NNK_X], reduce->piece);
  nnk_parameters parameters = {0};
  parameters.reduce = *reduce;
  int64_t shape[] = {image.shape[NNK_N], reduce->kind == NNK_REDUCE_VARIANCE ? 2 : 1,
                     jobs_for(lw, image.shape), image.shape[NNK_C]};
  nnk_storage *sums =
      nnk_image_storage(lw, nnk_plain_format(reduce->dtype == NNK_F32 ? NNK_F64 : NNK_I64), shape);
  nnk_add_lowered_op(lw, (nnk_lowered_op){.kind = &nnk_stage_accumulate,
                                          .parameters = &parameters,
                                          .out = nnk_whole_access(sums),
                                          .operand_count = 1,
                                          .operands = &image});
  return sums;
}

// The most values of one result that a single command takes.
static int64_t most_at_once(const nnk_lowering *lw) {
  return nnk_max(lw->lowered->target->has.scratchpad_bytes / NNK_SCRATCHPAD_BYTES_A_VALUE, 1);
}

// Whether it can accumulate where it lies: every pixel is reduced, and not too much else is.
static bool accumulates_in(const nnk_lowering *lw, const nnk_layout *layout, int64_t axes) {
  int64_t pixels = 1, others = 1;
  for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++) {
    bool spatial = p->along == NNK_Y || p->along == NNK_X, reduced = axes >> p->axis & 1;
    if (spatial && !reduced) return false;
    if (spatial)
      pixels *= p->size;
    else if (reduced)
      others *= p->size;
  }
  return pixels > 1 &&
         others * 2 * lw->lowered->target->has.cores <= nnk_max(most_at_once(lw), 2) &&
         layout->count <= NNK_MAX_FACTORS - 2;
}

static nnk_layout layout_for(const nnk_lowering *lw, const nnk_value *x, int64_t axes,
                             int64_t count, bool *as_channels) {
  bool short_enough = count <= most_at_once(lw);
  nnk_layout layout = nnk_preferred_layout(x);
  *as_channels = short_enough && nnk_layout_has_channels(&layout, axes);
  if (*as_channels || ((!x->storage->flat || x->image) && accumulates_in(lw, &layout, axes)))
    return layout;
  // The last reduced axis becomes the columns, and the others the rows. Kept axes before the first
  // of them are the batch, and the rest are channels.
  int along[NNK_MAX_RANK], columns = -1;
  int64_t items = 1, channels = 1;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (axes >> axis & 1) {
      if (columns >= 0) along[columns] = NNK_Y;
      along[axis] = NNK_X;
      columns = axis;
    } else if (columns < 0) {
      along[axis] = NNK_N;
      items *= x->shape.dims[axis];
    } else {
      along[axis] = NNK_C;
      channels *= x->shape.dims[axis];
    }
  }
  bool few_values =
      count <= NNK_FEW_REDUCED_VALUES || (channels == 1 && count <= NNK_PIXELS_FOR_THREADS);
  bool image_channels = x->shape.rank == 4 && axes == INT64_C(1) << 1;
  *as_channels = short_enough && (few_values || items > NNK_MANY_ITEMS || image_channels);
  return *as_channels ? nnk_layout_with_channels(&x->shape, axes)
                      : nnk_layout_along(&x->shape, along);
}

// The sums as `finish` reads them: whatever else is reduced joins the jobs along the columns.
static nnk_access sums_to_combine(nnk_storage *sums, const nnk_layout *layout, int64_t axes) {
  const int64_t *shape = sums->shape;
  int64_t row = shape[NNK_X] * shape[NNK_C];
  nnk_access access = {sums, {1, shape[NNK_Y], shape[NNK_X], 1}};
  for (int axis = 0; axis < NNK_AXES; axis++) {
    if (axis == NNK_Y) nnk_view_append(&access.view, (nnk_factor){axis, shape[axis], row});
    if (axis == NNK_X) nnk_view_append(&access.view, (nnk_factor){axis, shape[axis], shape[NNK_C]});
    int64_t strides[NNK_AXES] = {shape[NNK_N] * shape[NNK_Y] * row, 0, 0, shape[NNK_C]};
    for (const nnk_piece *p = layout->pieces; p < layout->pieces + layout->count; p++) {
      if (p->along == NNK_Y || p->along == NNK_X) continue;
      strides[p->along] /= p->size;
      bool reduced = axes >> p->axis & 1;
      int goes_along = reduced ? NNK_X : p->along;
      if (goes_along != axis) continue;
      nnk_view_append(&access.view, (nnk_factor){axis, p->size, strides[p->along]});
      access.shape[axis] *= p->size;
    }
  }
  return access;
}

static double reduction_of_nothing(int64_t kind) {
  if (kind == NNK_REDUCE_SUM) return 0;
  if (kind == NNK_REDUCE_MAX) return -INFINITY;
  return kind == NNK_REDUCE_MIN ? INFINITY : NAN;
}

nnk_value nnk_lower_reduce(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  int64_t axes = node->attrs.reduce.axes, kind = node->attrs.reduce.kind;
  nnk_value *x = nnk_value_of(lw, 0);
  nnk_format format = nnk_stored_format(node);
  if (nnk_is_empty(x))
    return nnk_filled_value(lw, format, &node->shape, reduction_of_nothing(kind));
  nnk_parameters parameters = {0};
  nnk_reduce *reduce = &parameters.reduce;
  *reduce = (nnk_reduce){.kind = kind,
                         .count = nnk_shape_elements(&x->shape) / nnk_shape_elements(&node->shape),
                         .piece = {1, 1},
                         .dtype = x->format.dtype,
                         .zero_point = x->format.zero_point,
                         .scale = x->format.scale};
  bool as_channels = false;
  nnk_layout layout = layout_for(lw, x, axes, reduce->count, &as_channels);
  nnk_access operand = nnk_read(lw, x, &layout);
  if (!as_channels) operand = sums_to_combine(nnk_accumulate(lw, reduce, operand), &layout, axes);

  nnk_shape kept = x->shape;
  for (int axis = 0; axis < kept.rank; axis++)
    if (axes >> axis & 1) kept.dims[axis] = 1;
  layout = nnk_layout_without(&layout, axes);
  nnk_lowered_op op = {.kind = as_channels ? &nnk_stage_reduce_channels : &nnk_stage_finish,
                       .parameters = &parameters,
                       .operand_count = 1,
                       .operands = &operand};
  nnk_value result = nnk_compute(lw, op, format, &layout, &kept);
  return nnk_reshaped(lw, &result, &node->shape);
}
