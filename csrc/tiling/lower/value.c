#include "tiling/lower/value.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "sim/tuning.h"

// So many of a constant's layouts are searched for the one that a reader wants.
enum { RECENT_GATHERS = 16 };

void *nnk_lowering_new(nnk_lowering *lw, int64_t count, size_t size) {
  void *memory = lw->status ? NULL : nnk_arena_array(lw->lowered->arena, (size_t)count, size);
  if (!memory && !lw->status) lw->status = nnk_out_of_memory(lw->diag);
  return memory;
}

static void *copy_of(nnk_lowering *lw, const void *data, int count, size_t size) {
  void *copy = data ? nnk_lowering_new(lw, count, size) : NULL;
  return copy ? memcpy(copy, data, (size_t)count * size) : NULL;
}

static void expect(nnk_lowering *lw, bool allocated) {
  if (!allocated && !lw->status) lw->status = nnk_out_of_memory(lw->diag);
}

nnk_format nnk_stored_format(const nnk_node *node) {
  nnk_format grid = nnk_grid_of(node);
  return grid.dtype ? grid : nnk_plain_format(node->dtype);
}

nnk_storage *nnk_image_storage(nnk_lowering *lw, nnk_format format, const int64_t *shape) {
  nnk_storage *storage = nnk_lowering_new(lw, 1, sizeof *storage);
  if (storage) expect(lw, NNK_PUSH(lw->lowered->arena, &lw->lowered->storages, storage));
  if (!storage) storage = &lw->dummy;
  *storage = (nnk_storage){
      .memory = NNK_SPILLED, .format = format, .offset = -1, .flat = lw->status != NNK_OK};
  memcpy(storage->shape, shape, sizeof storage->shape);
  return storage;
}

nnk_value nnk_flat_value(nnk_lowering *lw, nnk_format format, const nnk_shape *shape) {
  nnk_storage *storage =
      nnk_image_storage(lw, format, (int64_t[]){1, 1, 1, nnk_shape_elements(shape)});
  storage->flat = true;
  return (nnk_value){.storage = storage,
                     .view = nnk_dense_view(shape->rank, shape->dims),
                     .shape = *shape,
                     .format = format,
                     .exclusive = true};
}

nnk_value nnk_constant_value(nnk_lowering *lw, nnk_format format, const nnk_shape *shape,
                             const void *data) {
  nnk_value value = nnk_flat_value(lw, format, shape);
  value.storage->memory = NNK_CONSTANT;
  value.storage->data = data;
  return value;
}

void nnk_store_real(void *array, nnk_format format, int64_t index, double real) {
  float least = format.dtype == NNK_U8 ? 0 : INT16_MIN, most = least < 0 ? INT16_MAX : UINT8_MAX;
  if (format.dtype == NNK_U8 || format.dtype == NNK_I16) {
    float code = rintf((float)real * (1.0F / format.scale)) + (float)format.zero_point;
    real = fminf(fmaxf(code, least), most);
  }
  nnk_set_real(array, format.dtype, index, real);
}

nnk_value nnk_filled_value(nnk_lowering *lw, nnk_format format, const nnk_shape *shape,
                           double real) {
  void *element = nnk_lowering_new(lw, 1, sizeof(double));
  if (element) nnk_store_real(element, format, 0, real);
  nnk_value one = nnk_constant_value(lw, format, &(nnk_shape){0}, element);
  return nnk_expanded(lw, &one, shape);
}

nnk_value nnk_value_in(nnk_storage *storage, const nnk_layout *layout, const nnk_shape *shape) {
  return (nnk_value){.storage = storage,
                     .view = nnk_layout_view(layout),
                     .shape = *shape,
                     .format = storage->format,
                     .exclusive = true};
}

nnk_access nnk_whole_access(nnk_storage *storage) {
  nnk_access access = {.storage = storage, .aligned = true};
  memcpy(access.shape, storage->shape, sizeof access.shape);
  return access;
}

void nnk_add_lowered_op(nnk_lowering *lw, nnk_lowered_op op) {
  if (!lw->layer)
    lw->layer =
        copy_of(lw, &(nnk_lowered_layer){.node = lw->node, .index = -1}, 1, sizeof *lw->layer);
  op.parameters = copy_of(lw, op.parameters, 1, sizeof *op.parameters);
  op.expr = copy_of(lw, op.expr, 1, sizeof *op.expr);
  op.operands = copy_of(lw, op.operands, op.operand_count, sizeof *op.operands);
  nnk_lowered_op *added = copy_of(lw, &op, 1, sizeof op);
  if (!added || !lw->layer) return;
  nnk_lowered_layer *layer = added->layer = lw->last_layer = lw->layer;
  expect(lw, nnk_origin_merge(lw->lowered->arena, &layer->origin, lw->origin));
  expect(lw, NNK_PUSH(lw->lowered->arena, &lw->lowered->ops, added));
  // Engines are listed from the most telling to the least, but for the host.
  if (!layer->main || added->kind->engine < layer->main->kind->engine ||
      added->kind->engine == NNK_ENGINE_HOST)
    layer->main = added;
  added->next_writer = added->out.storage->writers;
  added->out.storage->writers = added;
  for (int i = 0; i < added->operand_count; i++) added->operands[i].storage->read = true;
}

bool nnk_home_layout(const nnk_value *value, nnk_layout *layout) {
  return !value->storage->flat && nnk_layout_of_view(&value->view, value->storage->shape, layout);
}

nnk_layout nnk_preferred_layout(const nnk_value *value) {
  nnk_layout layout;
  return nnk_home_layout(value, &layout) ? layout : nnk_default_layout(&value->shape, value->image);
}

static nnk_access view_access(nnk_storage *storage, const nnk_view *view, const nnk_shape *image) {
  nnk_access access = {.storage = storage, .view = *view};
  memcpy(access.shape, image->dims, sizeof access.shape);
  return access;
}

static void move_to(nnk_value *value, nnk_storage *storage, nnk_view view) {
  value->storage = storage;
  value->view = view;
}

// Runs a stage of one operand into new storage of this format.
static nnk_storage *pass_through(nnk_lowering *lw, nnk_lowered_op op, nnk_access from,
                                 nnk_format format, const int64_t *shape) {
  nnk_storage *storage = nnk_image_storage(lw, format, shape);
  op.out = nnk_whole_access(storage);
  op.operands = &from;
  op.operand_count = 1;
  nnk_add_lowered_op(lw, op);
  return storage;
}

static bool is_pending(const nnk_value *value) {
  return !nnk_same_format(value->format, value->storage->format);
}

static void round_constant(nnk_lowering *lw, nnk_value *value) {
  const nnk_storage *reals = value->storage;
  int64_t count = reals->shape[NNK_C];
  void *rounded = nnk_lowering_new(lw, count, nnk_dtype_size(value->format.dtype));
  for (int64_t i = 0; i < count && rounded; i++)
    nnk_store_real(rounded, value->format, i, nnk_get_real(reals->data, NNK_F32, i));
  value->storage = nnk_constant_value(lw, value->format, &(nnk_shape){1, {count}}, rounded).storage;
}

// Whether a view is a run of the storage's channels. It may be a whole batch, or the only item.
static bool is_aligned(const nnk_rearrange_stage *located, const int64_t *image,
                       const int64_t *shape) {
  int64_t inner[NNK_AXES] = {1, 1, 1, 1};
  for (int64_t i = located->digit_count - 1; i >= 0; i--) {
    const nnk_digit *digit = &located->digits[i];
    if (digit->from != digit->axis || digit->stride != inner[digit->axis]) return false;
    inner[digit->axis] *= digit->size;
  }
  return !memcmp(image, shape, NNK_C * sizeof *shape);
}

// Whether a rearrange stage can do it, and is worth having: each result reads only nearby pixels.
// If so, the digits of the batch are dropped.
static bool is_local(nnk_rearrange_stage *located, const int64_t *image, const int64_t *shape) {
  if (image[NNK_N] != shape[NNK_N]) return false;
  nnk_rearrange_stage local = *located;
  local.digit_count = 0;
  int64_t travel[NNK_AXES] = {0}, reach[NNK_AXES] = {0};
  for (const nnk_digit *d = located->digits; d < located->digits + located->digit_count; d++) {
    bool leads = d == located->digits || d[-1].axis != d->axis;
    if (d->axis == NNK_N || d->from == NNK_N) {
      if (d->axis != d->from || d->stride != 1 || d->size != shape[NNK_N]) return false;
      continue;
    }
    if (llabs(d->stride) > NNK_MAX_WINDOW) return false;
    if (leads && d->axis == d->from && d->stride > 0)
      travel[d->from] = d->stride;
    else
      reach[d->from] += (d->size - 1) * llabs(d->stride);
    local.digits[local.digit_count++] = *d;
  }
  for (int axis = NNK_Y; axis <= NNK_X; axis++)
    if (reach[axis] >= nnk_max(travel[axis], 1) || (image[axis] > 1 && !travel[axis])) return false;
  *located = local;
  return true;
}

static nnk_gathering *gather_of(nnk_lowering *lw, nnk_storage *constant, const nnk_view *view) {
  nnk_gathering *gather = constant->gathers;
  for (int i = 0; gather && i < RECENT_GATHERS; i++, gather = gather->older)
    if (nnk_view_equal(&gather->view, view)) return gather;
  gather = copy_of(lw, &(nnk_gathering){*view, -1, .older = constant->gathers}, 1, sizeof *gather);
  if (gather) constant->gathers = gather;
  return gather;
}

static nnk_access gathered_constant(nnk_lowering *lw, nnk_access access) {
  const int64_t *shape = access.shape;
  if (shape[0] * shape[1] * shape[2] * shape[3] >
      nnk_max(access.storage->shape[NNK_C], NNK_MOST_REPEATED))
    return access;
  nnk_storage *storage = nnk_image_storage(lw, access.storage->format, shape);
  storage->memory = NNK_CONSTANT;
  storage->data = access.storage->data;
  storage->gather = gather_of(lw, access.storage, &access.view);
  return nnk_whole_access(storage);
}

// The cheapest way to an image: as it is, rearranged on chip, or through memory.
static nnk_access reach_image(nnk_lowering *lw, nnk_storage *storage, const nnk_view *view,
                              const nnk_shape *image) {
  nnk_access access = view_access(storage, view, image);
  if (storage->memory == NNK_CONSTANT) return gathered_constant(lw, access);
  nnk_parameters parameters = {0};
  nnk_rearrange_stage *located = &parameters.rearrange;
  if (storage->flat || !nnk_view_locate(view, storage->shape, located)) return access;
  if (is_aligned(located, image->dims, storage->shape)) {
    access.aligned = true;
    access.first_channel = located->origin[NNK_C];
    return access;
  }
  // A CPU reads one pixel where it lies, as each step of a recurrence does. Only the first reader's
  // crop could spare the writer any work.
  bool is_one_pixel = image->dims[NNK_Y] * image->dims[NNK_X] == 1;
  if (is_one_pixel && storage->read && !lw->lowered->target->has.is_npu) return access;
  if (!is_local(located, image->dims, storage->shape)) return access;
  nnk_lowered_op op = {.kind = &nnk_stage_rearrange, .parameters = &parameters};
  return nnk_whole_access(
      pass_through(lw, op, nnk_whole_access(storage), storage->format, image->dims));
}

static nnk_view view_in(nnk_lowering *lw, nnk_value *value, const nnk_layout *layout) {
  nnk_view view = value->view;
  if (nnk_view_in_layout(&view, layout)) return view;
  nnk_make_dense(lw, value);
  view = value->view;
  nnk_view_in_layout(&view, layout);
  return view;
}

nnk_access nnk_read(nnk_lowering *lw, nnk_value *value, const nnk_layout *layout) {
  if (is_pending(value) && value->storage->memory == NNK_CONSTANT) round_constant(lw, value);
  nnk_view view = view_in(lw, value, layout);
  nnk_shape image = nnk_layout_image(layout);
  nnk_access access = reach_image(lw, value->storage, &view, &image);
  if (is_pending(value))  // an input is quantized as it is first loaded
    access = nnk_whole_access(pass_through(lw, (nnk_lowered_op){.kind = &nnk_stage_copy}, access,
                                           value->format, image.dims));
  if (access.storage != value->storage && access.storage->memory != NNK_CONSTANT)
    move_to(value, access.storage, nnk_layout_view(layout));
  return access;
}

nnk_access nnk_read_broadcast(nnk_lowering *lw, nnk_value *value, const nnk_shape *shape,
                              const nnk_layout *layout) {
  if (is_pending(value)) {
    nnk_layout own = nnk_shape_equal(&value->shape, shape) ? *layout : nnk_preferred_layout(value);
    nnk_read(lw, value, &own);
  }
  nnk_value wide = nnk_expanded(lw, value, shape);
  nnk_view view = wide.view;
  if (!nnk_view_in_layout(&view, layout)) {
    nnk_make_dense(lw, value);
    wide = nnk_expanded(lw, value, shape);
    view = view_in(lw, &wide, layout);
  }
  nnk_shape image = nnk_layout_image(layout);
  nnk_view varying = {.offset = view.offset};
  for (const nnk_factor *f = view.factors; f < view.factors + view.count; f++) {
    if (f->stride || f->size != image.dims[f->axis])
      nnk_view_append(&varying, *f);
    else
      image.dims[f->axis] = 1;
  }
  return reach_image(lw, wide.storage, &varying, &image);
}

nnk_access nnk_read_dense(nnk_lowering *lw, nnk_value *value) {
  nnk_shape image = {NNK_AXES, {1, 1, 1, nnk_shape_elements(&value->shape)}};
  nnk_value dense = *value;
  if (nnk_is_empty(value))
    dense = nnk_constant_value(lw, value->format, &value->shape, NULL);
  else if (is_pending(value) || !nnk_view_is_contiguous(&value->view))
    nnk_make_dense(lw, &dense);
  nnk_view view = nnk_dense_view(NNK_AXES, image.dims);
  view.offset = dense.view.offset;
  return view_access(dense.storage, &view, &image);
}

nnk_value nnk_image_of(nnk_lowering *lw, nnk_value *value, const nnk_layout *layout) {
  if (is_pending(value) || !value->storage->flat) nnk_read(lw, value, layout);
  nnk_view view = view_in(lw, value, layout);
  return (nnk_value){.storage = value->storage,
                     .view = view,
                     .shape = nnk_layout_image(layout),
                     .format = value->format};
}

// A layout that a view can always be read in: one piece for each of its factors.
static nnk_layout layout_of_factors(const nnk_view *view) {
  nnk_layout layout = {.count = view->count};
  int64_t weight = 1;
  for (int i = view->count - 1, along = NNK_C; i >= 0; i--) {
    const nnk_factor *factor = &view->factors[i];
    if (i + 1 == view->count || factor[1].axis != factor->axis) weight = 1;
    layout.pieces[i] = (nnk_piece){(int)factor->axis, along, factor->size, weight};
    weight *= factor->size;
    if (along > NNK_N) along--;
  }
  return layout;
}

// A CPU's map can put its results where they are wanted, if nothing else reads them.
static bool write_directly(nnk_lowering *lw, const nnk_value *value, const nnk_access *from,
                           const nnk_access *to) {
  nnk_storage *storage = from->storage;
  nnk_lowered_op *writer = storage->writers;
  bool from_one_map = writer && !writer->next_writer && writer->kind == &nnk_stage_map;
  bool unshared = value->exclusive && !value->moved.count && !storage->read;
  bool whole = from->aligned && from->shape[NNK_C] == storage->shape[NNK_C];
  bool to_plain_output = to->storage->memory == NNK_OUTPUT && nnk_view_is_contiguous(&to->view) &&
                         nnk_same_format(storage->format, to->storage->format);
  if (lw->lowered->target->has.is_npu || !from_one_map || !unshared || !whole || !to_plain_output)
    return false;
  writer->out = *to;
  to->storage->writers = writer;
  storage->writers = NULL;
  return true;
}

void nnk_write(nnk_lowering *lw, nnk_value *value, nnk_storage *storage, nnk_view view) {
  nnk_layout layout;
  if (!nnk_home_layout(value, &layout)) layout = layout_of_factors(&value->view);
  nnk_access from = nnk_read(lw, value, &layout);
  nnk_shape image = nnk_layout_image(&layout);
  nnk_view_in_layout(&view, &layout);  // cannot fail: each of its axes has one factor
  nnk_access to = view_access(storage, &view, &image);
  if (write_directly(lw, value, &from, &to)) return;
  nnk_add_lowered_op(
      lw,
      (nnk_lowered_op){.kind = &nnk_stage_copy, .out = to, .operand_count = 1, .operands = &from});
}

void nnk_make_image(nnk_lowering *lw, nnk_value *value, const nnk_layout *layout) {
  nnk_access from = nnk_read(lw, value, layout);
  if (from.aligned && from.storage->memory != NNK_CONSTANT) return;
  move_to(
      value,
      pass_through(lw, (nnk_lowered_op){.kind = &nnk_stage_copy}, from, value->format, from.shape),
      nnk_layout_view(layout));
}

void nnk_make_dense(nnk_lowering *lw, nnk_value *value) {
  nnk_value dense = nnk_flat_value(lw, value->format, &value->shape);
  nnk_write(lw, value, dense.storage, dense.view);
  move_to(value, dense.storage, dense.view);
}

nnk_value nnk_converted(nnk_lowering *lw, nnk_value *value, nnk_format format) {
  nnk_value result = *value;
  result.format = format;
  bool unread_reals = value->format.dtype == NNK_F32 && (value->storage->memory == NNK_INPUT ||
                                                         value->storage->memory == NNK_CONSTANT);
  if (nnk_same_format(value->format, format) || unread_reals || nnk_is_empty(value)) return result;
  nnk_layout layout = nnk_preferred_layout(value);
  nnk_access from = nnk_read(lw, value, &layout);
  nnk_lowered_op op = {.kind = &nnk_stage_map, .expr = &(nnk_expr){.operand_count = 1}};
  move_to(&result, pass_through(lw, op, from, format, from.shape), nnk_layout_view(&layout));
  result.exclusive = true;
  return result;
}

// After a pixel shuffle, it is enough to put the pixels in place on chip.
static void simplify_view(nnk_lowering *lw, nnk_value *value, int attempt) {
  nnk_layout layout = nnk_default_layout(&value->shape, true);
  if (attempt == 0 && value->shape.rank == 4 && !value->storage->flat)
    nnk_read(lw, value, &layout);
  else
    nnk_make_dense(lw, value);
}

nnk_value nnk_reshaped(nnk_lowering *lw, nnk_value *value, const nnk_shape *shape) {
  nnk_value result = *value;
  if (!nnk_view_reshape(&result.view, shape)) {
    nnk_make_dense(lw, &result);
    nnk_view_reshape(&result.view, shape);
  }
  result.shape = *shape;
  return result;
}

nnk_value nnk_transposed(const nnk_value *value, const int64_t *order) {
  nnk_value result = *value;
  nnk_view_transpose(&result.view, value->shape.rank, order);
  for (int axis = 0; axis < value->shape.rank; axis++)
    result.shape.dims[axis] = value->shape.dims[order[axis]];
  return result;
}

nnk_value nnk_sliced(nnk_lowering *lw, nnk_value *value, int axis, int64_t start, int64_t size,
                     int64_t step) {
  nnk_view view = value->view;
  for (int attempt = 0; !nnk_view_slice(&view, axis, start, size, step); attempt++) {
    simplify_view(lw, value, attempt);
    view = value->view;
  }
  nnk_value result = *value;
  result.view = view;
  result.shape.dims[axis] = size;
  return result;
}

nnk_value nnk_expanded(nnk_lowering *lw, nnk_value *value, const nnk_shape *shape) {
  nnk_value result = *value;
  if (!nnk_view_broadcast(&result.view, &value->shape, shape)) {
    nnk_make_dense(lw, &result);
    nnk_view_broadcast(&result.view, &value->shape, shape);
  }
  result.shape = *shape;
  return result;
}
