// Primitives that move values: most become views, and a concatenation usually becomes nothing.
#include "tiling/lower/lower.h"

nnk_value nnk_lower_reshape(nnk_lowering *lw) {
  return nnk_reshaped(lw, nnk_value_of(lw, 0), &lw->node->shape);
}

nnk_value nnk_lower_transpose(nnk_lowering *lw) {
  return nnk_transposed(nnk_value_of(lw, 0), lw->node->attrs.transpose.order);
}

nnk_value nnk_lower_slice(nnk_lowering *lw) {
  const nnk_slice_attrs *slice = &lw->node->attrs.slice;
  nnk_value *x = nnk_value_of(lw, 0), result = *x;
  for (int axis = 0; axis < result.shape.rank; axis++) {
    if (slice->size[axis] == result.shape.dims[axis] && slice->step[axis] == 1) continue;
    result = nnk_sliced(lw, x, axis, slice->start[axis], slice->size[axis], slice->step[axis]);
    x = &result;
  }
  return result;
}

nnk_value nnk_lower_expand(nnk_lowering *lw) {
  return nnk_expanded(lw, nnk_value_of(lw, 0), &lw->node->shape);
}

nnk_value nnk_lower_tile(nnk_lowering *lw) {
  nnk_value result = *nnk_value_of(lw, 0);
  for (int axis = 0; axis < result.shape.rank; axis++) {
    int64_t times = lw->node->attrs.type.dims[axis];
    if (!nnk_view_repeat(&result.view, axis, times)) {
      nnk_make_dense(lw, &result);
      nnk_view_repeat(&result.view, axis, times);
    }
    result.shape.dims[axis] *= times;
  }
  return result;
}

// ---- Concatenation

static bool find_channel_layout(const nnk_value *parts, int count, int axis, bool image,
                                nnk_layout *layout) {
  int64_t axes = INT64_C(1) << axis;
  for (int i = 0; i < count; i++)
    if (nnk_home_layout(&parts[i], layout) && nnk_layout_has_channels(layout, axes)) return true;
  *layout = nnk_default_layout(&parts[0].shape, true);
  return image && parts[0].shape.rank == 4 && axis == 1;
}

// If nothing else reads a part, the stages that compute it write straight into `out`.
static void place_channels(nnk_lowering *lw, nnk_value *part, const nnk_layout *layout,
                           nnk_access out) {
  nnk_access from = nnk_read(lw, part, layout);
  nnk_storage *storage = from.storage;
  out.shape[NNK_C] = from.shape[NNK_C];
  if (!part->exclusive || !from.aligned || storage->read || storage->memory != NNK_SPILLED ||
      from.shape[NNK_C] != storage->shape[NNK_C] || lw->status) {
    nnk_add_lowered_op(
        lw, (nnk_lowered_op){
                .kind = &nnk_stage_copy, .out = out, .operand_count = 1, .operands = &from});
    return;
  }
  nnk_lowered_op *last = NULL;
  for (nnk_lowered_op *writer = storage->writers; writer; writer = writer->next_writer) {
    writer->out.storage = out.storage;
    writer->out.first_channel += out.first_channel;
    last = writer;
  }
  if (last) last->next_writer = out.storage->writers;
  out.storage->writers = storage->writers;
  storage->writers = NULL;
}

// The parts are not empty, and have the same format.
static nnk_value concatenate(nnk_lowering *lw, nnk_value *parts, int count, int axis,
                             const nnk_shape *shape) {
  nnk_layout layout;
  int64_t start = 0;
  if (count == 1) return parts[0];
  if (find_channel_layout(parts, count, axis, lw->values[lw->node->id].image, &layout)) {
    nnk_layout whole = nnk_layout_resized(&layout, axis, shape->dims[axis]);
    nnk_storage *storage = nnk_image_storage(lw, parts[0].format, nnk_layout_image(&whole).dims);
    nnk_access out = nnk_whole_access(storage);
    for (int i = 0; i < count; out.first_channel += parts[i++].shape.dims[axis]) {
      nnk_layout own = nnk_layout_resized(&layout, axis, parts[i].shape.dims[axis]);
      place_channels(lw, &parts[i], &own, out);
    }
    return nnk_value_in(storage, &whole, shape);
  }
  nnk_value result = nnk_flat_value(lw, parts[0].format, shape);
  for (int i = 0; i < count; start += parts[i++].shape.dims[axis])
    nnk_write(lw, &parts[i], result.storage,
              nnk_sliced(lw, &result, axis, start, parts[i].shape.dims[axis], 1).view);
  return result;
}

nnk_value nnk_lower_concat(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_value *parts = nnk_lowering_new(lw, node->input_count, sizeof *parts);
  if (!parts) return *nnk_value_of(lw, 0);
  int count = 0;
  for (int i = 0; i < node->input_count; i++)
    if (!nnk_is_empty(nnk_value_of(lw, i)))
      parts[count++] = nnk_converted(lw, nnk_value_of(lw, i), nnk_stored_format(node));
  return concatenate(lw, parts, count, (int)node->attrs.along.axis, &node->shape);
}

// ---- Padding and resizing, which work along an image's rows and columns

// Lays `axes` (rising; the first may be -1) along the rows and columns. The last two axes of a
// batch of images always go there, and then `axes` is set to both.
static void choose_image_axes(const nnk_shape *shape, int axes[2], int *along) {
  if (shape->rank == 4 && axes[1] >= 2 && (axes[0] < 0 || axes[0] == 2)) {
    axes[0] = 2;
    axes[1] = 3;
  }
  bool image = shape->rank == 4 && axes[0] == 2;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (axis == axes[0] || (axes[0] < 0 && axis < axes[1]))
      along[axis] = NNK_Y;
    else if (axis == axes[1])
      along[axis] = NNK_X;
    else
      along[axis] = axis < axes[0] && !(image && axis == 1) ? NNK_N : NNK_C;
  }
}

static nnk_value pad_image(nnk_lowering *lw, nnk_value *x, int first, int second) {
  const nnk_pad_attrs *attrs = &lw->node->attrs.pad;
  int axes[2] = {first, second}, along[NNK_MAX_RANK];
  choose_image_axes(&x->shape, axes, along);
  nnk_layout layout = nnk_layout_along(&x->shape, along);
  nnk_access image = nnk_read(lw, x, &layout);
  nnk_parameters parameters = {0};
  nnk_pad_stage *pad = &parameters.pad;
  nnk_shape shape = x->shape;
  for (int i = 0; i < 2; i++) {
    if (axes[i] < 0 || (axes[i] != first && axes[i] != second)) continue;
    pad->begin[i] = attrs->begin[axes[i]];
    pad->end[i] = attrs->end[axes[i]];
    shape.dims[axes[i]] += pad->begin[i] + pad->end[i];
  }
  if (attrs->mode == NNK_PAD_CONSTANT)
    nnk_store_real(&pad->value, x->format, 0, attrs->value);
  else
    pad->border = attrs->mode == NNK_PAD_EDGE ? NNK_BORDER_EDGE : NNK_BORDER_REFLECT;
  layout = nnk_layout_along(&shape, along);
  nnk_lowered_op op = {
      .kind = &nnk_stage_pad, .parameters = &parameters, .operand_count = 1, .operands = &image};
  return nnk_compute(lw, op, x->format, &layout, &shape);
}

static nnk_value wrap(nnk_lowering *lw, nnk_value *x, int axis) {
  int64_t before = lw->node->attrs.pad.begin[axis], after = lw->node->attrs.pad.end[axis];
  nnk_shape shape = x->shape;
  nnk_value parts[3];
  int count = 0;
  x->exclusive = false;
  if (before) parts[count++] = nnk_sliced(lw, x, axis, shape.dims[axis] - before, before, 1);
  parts[count++] = *x;
  if (after) parts[count++] = nnk_sliced(lw, x, axis, 0, after, 1);
  shape.dims[axis] += before + after;
  return concatenate(lw, parts, count, axis, &shape);
}

// A CPU then joins constants to them, which spares two transposes.
static bool pads_channels(const nnk_lowering *lw, const nnk_value *x, int axis) {
  nnk_layout layout;
  return !lw->lowered->target->has.is_npu && lw->node->attrs.pad.mode == NNK_PAD_CONSTANT &&
         nnk_home_layout(x, &layout) && nnk_layout_has_channels(&layout, INT64_C(1) << axis);
}

static nnk_value join_constants(nnk_lowering *lw, const nnk_value *x, int axis) {
  const nnk_pad_attrs *attrs = &lw->node->attrs.pad;
  nnk_shape before = x->shape, after = x->shape, shape = x->shape;
  before.dims[axis] = attrs->begin[axis];
  after.dims[axis] = attrs->end[axis];
  shape.dims[axis] += attrs->begin[axis] + attrs->end[axis];
  nnk_value parts[3];
  int count = 0;
  if (attrs->begin[axis]) parts[count++] = nnk_filled_value(lw, x->format, &before, attrs->value);
  parts[count++] = *x;
  if (attrs->end[axis]) parts[count++] = nnk_filled_value(lw, x->format, &after, attrs->value);
  return concatenate(lw, parts, count, axis, &shape);
}

nnk_value nnk_lower_pad(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  const nnk_pad_attrs *attrs = &node->attrs.pad;
  if (nnk_is_empty(nnk_value_of(lw, 0)))
    return nnk_filled_value(lw, nnk_stored_format(node), &node->shape, attrs->value);
  nnk_value result = nnk_converted(lw, nnk_value_of(lw, 0), nnk_stored_format(node));
  int waiting = -1;
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    if (!attrs->begin[axis] && !attrs->end[axis]) continue;
    if (attrs->mode == NNK_PAD_WRAP) {
      result = wrap(lw, &result, axis);
    } else if (pads_channels(lw, &result, axis)) {
      result = join_constants(lw, &result, axis);
    } else if (waiting < 0) {
      waiting = axis;
    } else {
      result = pad_image(lw, &result, axis, waiting);
      waiting = -1;
    }
  }
  return waiting < 0 ? result : pad_image(lw, &result, -1, waiting);
}

nnk_value nnk_lower_resample(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  const nnk_resample_attrs *attrs = &node->attrs.resample;
  nnk_value *x = nnk_value_of(lw, 0);
  int last = (int)attrs->axis_count - 1, along[NNK_MAX_RANK];
  int axes[2] = {last ? (int)attrs->axes[0] : -1, (int)attrs->axes[last]};
  choose_image_axes(&x->shape, axes, along);
  nnk_layout layout = nnk_layout_along(&x->shape, along);
  nnk_access image = nnk_read(lw, x, &layout);
  nnk_parameters parameters = {0};
  nnk_resample *resample = &parameters.resample;
  *resample = nnk_resample_of(node);
  if (!last) {
    int resized = along[attrs->axes[0]] - NNK_Y;
    int64_t size = image.shape[NNK_X - resized];
    nnk_expect_one_axis(lw, size, "the lines to resize");
    resample->axes[resized] = resample->axes[0];
    resample->axes[1 - resized] = (nnk_resample_axis){size, size, 1, 0, 1, 1};
  }
  layout = nnk_layout_along(&node->shape, along);
  nnk_lowered_op op = {.kind = &nnk_stage_resample,
                       .parameters = &parameters,
                       .operand_count = 1,
                       .operands = &image};
  return nnk_compute(lw, op, nnk_stored_format(node), &layout, &node->shape);
}
