// Operators that move, repeat, cut or pad values, in ways that do not depend on them.
#include <math.h>

#include "onnx/ops/call.h"

static nnk_node *transpose(nnk_call *c) {
  int rank = c->x->shape.rank, axes[NNK_MAX_RANK] = {0};
  nnk_integers perm = nnk_read_integers(c, "perm", NNK_NO_INPUT);
  if (!nnk_expect_count(c, nnk_axis_list(c, perm, rank, axes), rank, "perm")) return NULL;
  int64_t order[NNK_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) order[i] = perm.at ? axes[i] : rank - 1 - i;
  return nnk_transpose(c->b, c->x, order);
}

static nnk_node *concat(nnk_call *c) {
  nnk_node **parts =
      nnk_check_memory(c->b, (void *)NNK_NEW(&c->scratch, nnk_node *, c->input_count));
  if (!parts || !nnk_require_attr(c, "axis")) return NULL;
  for (int i = 0; i < c->input_count; i++) parts[i] = nnk_operand_at(c, i);
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", 0), c->x->shape.rank);
  return nnk_concat(c->b, parts, c->input_count, axis);
}

static nnk_dim ceil_div(nnk_builder *b, nnk_dim size, int64_t divisor) {
  nnk_dim raised = nnk_dim_apply(b, NNK_DIM_ADD, size, divisor - 1);
  return nnk_dim_apply(b, NNK_DIM_FLOOR_DIV, raised, divisor);
}

static nnk_node *split(nnk_call *c) {
  nnk_builder *b = c->b;
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", 0), c->x->shape.rank), count = c->output_count;
  nnk_integers sizes = nnk_read_sizes(c, "split", 1);
  if (sizes.count) nnk_expect_count(c, sizes.count, count, "split");
  if (nnk_attr_int(c, "num_outputs", count) != count)
    return nnk_invalid(c, "num_outputs is not the number of outputs, %d", count);
  nnk_dim total = c->x->shape.dims[axis], even = ceil_div(b, total, count), start = 0;
  for (int i = 0; i < count && nnk_ok(c); i++) {
    nnk_dim left = nnk_dim_apply(b, NNK_DIM_SUB, total, start);
    nnk_dim size = sizes.count ? sizes.at[i] : nnk_dim_apply(b, NNK_DIM_MIN, even, left);
    bool last = i == count - 1, known = !nnk_is_symbolic(size) && !nnk_is_symbolic(left);
    if (known && (size < 0 || size > left || (last && size != left)))
      return nnk_invalid(c, "the parts do not add up to the size of axis %d", axis);
    nnk_set_output(c, i, nnk_slice_axis(b, c->x, axis, start, size, 1));
    start = nnk_dim_apply(b, NNK_DIM_ADD, start, size);
  }
  return c->outputs[0].node;
}

// A position of a slice as an index from `least` to size - 1 + `reach`. A symbolic position is a
// size, so it does not count from the end.
static nnk_dim slice_bound(nnk_builder *b, nnk_dim position, nnk_dim size, int least, int reach) {
  nnk_dim most = nnk_dim_apply(b, NNK_DIM_ADD, size, reach - 1);
  if (nnk_is_symbolic(position)) return nnk_dim_apply(b, NNK_DIM_MIN, position, most);
  if (position >= NNK_MAX_DIM) return most;
  if (position < -NNK_MAX_DIM) return least;
  if (position == 0 && reach) return 0;
  if (position >= 0) return nnk_dim_apply(b, NNK_DIM_MIN, position, most);
  return nnk_dim_apply(b, NNK_DIM_MAX, nnk_dim_apply(b, NNK_DIM_ADD, size, position), least);
}

static void slice_axis(nnk_builder *b, nnk_slice_attrs *slice, int axis, nnk_dim start, nnk_dim end,
                       int64_t step) {
  nnk_dim size = slice->size[axis];
  if (size == 0) return;
  bool forward = step > 0;
  step = nnk_clamp(step, -NNK_MAX_DIM, NNK_MAX_DIM);
  start = slice_bound(b, start, size, 0, forward);
  end = slice_bound(b, end, size, forward ? 0 : -1, forward);
  nnk_dim span = nnk_dim_apply(b, NNK_DIM_SUB, forward ? end : start, forward ? start : end);
  if (span != size) span = nnk_dim_apply(b, NNK_DIM_MAX, span, 0);
  slice->size[axis] = ceil_div(b, span, forward ? step : -step);
  slice->start[axis] = slice->size[axis] ? start : 0;
  slice->step[axis] = slice->size[axis] == 0 || slice->size[axis] == 1 ? 1 : step;
}

static nnk_slice_attrs whole(const nnk_node *x) {
  nnk_slice_attrs slice = {0};
  for (int i = 0; i < x->shape.rank; i++) {
    slice.size[i] = x->shape.dims[i];
    slice.step[i] = 1;
  }
  return slice;
}

static nnk_node *slice(nnk_call *c) {
  nnk_integers starts = nnk_read_sizes(c, "starts", 1), ends = nnk_read_sizes(c, "ends", 2);
  nnk_integers given = nnk_read_integers(c, "axes", 3), steps = nnk_read_integers(c, NULL, 4);
  if (!starts.at || !ends.at) return nnk_invalid(c, "'starts' or 'ends' is missing");
  int axes[NNK_MAX_RANK], count = nnk_axis_list(c, given, c->x->shape.rank, axes);
  if (!given.at) count = (int)nnk_min(count, starts.count);
  nnk_expect_count(c, starts.count, count, "starts");
  nnk_expect_count(c, ends.count, count, "ends");
  if (steps.at) nnk_expect_count(c, steps.count, count, "steps");
  nnk_slice_attrs attrs = whole(c->x);
  for (int i = 0; i < count && nnk_ok(c); i++) {
    int64_t step = steps.at ? steps.at[i] : 1;
    if (!step) return nnk_invalid(c, "a step is 0");
    slice_axis(c->b, &attrs, axes[i], starts.at[i], ends.at[i], step);
  }
  return nnk_slice(c->b, c->x, &attrs);
}

static nnk_node *expand(nnk_call *c) {
  nnk_shape asked, shape;
  if (!nnk_shape_from(c, nnk_read_sizes(c, NULL, 1), &asked)) return NULL;
  return nnk_broadcast(c->b, &c->x->shape, &asked, &shape) ? nnk_expand(c->b, c->x, &shape) : NULL;
}

static nnk_node *tile(nnk_call *c) {
  nnk_shape repeats;
  nnk_shape_from(c, nnk_read_sizes(c, NULL, 1), &repeats);
  if (!nnk_expect_count(c, repeats.rank, c->x->shape.rank, "repeats")) return NULL;
  return nnk_repeat(c->b, c->x, repeats.dims);
}

// ---- Pixel shuffles

// Returns 0 on failure.
static int64_t block_size(nnk_call *c) {
  int64_t block = nnk_attr_int(c, "blocksize", 0);
  if (block < 1 || block > NNK_MAX_WINDOW)
    nnk_invalid(c, "blocksize must be from 1 to %d", NNK_MAX_WINDOW);
  return nnk_require_rank(c, c->x, 4, 4, "the input") ? block : 0;
}

static nnk_dim divide_axis(nnk_call *c, int axis, int64_t divisor) {
  nnk_dim size = c->x->shape.dims[axis];
  if (!nnk_is_symbolic(size) && size % divisor)
    nnk_invalid(c, "axis %d has size %lld, which is not a multiple of %lld", axis, (long long)size,
                (long long)divisor);
  return nnk_dim_apply(c->b, NNK_DIM_FLOOR_DIV, size, divisor);
}

static nnk_node *depth_to_space(nnk_call *c) {
  nnk_builder *b = c->b;
  int64_t k = block_size(c);
  if (!k) return NULL;
  const nnk_dim *in = c->x->shape.dims;
  nnk_dim n = in[0], depth = divide_axis(c, 1, k * k), h = in[2], w = in[3];
  bool depth_first = nnk_attr_choice(c, "mode", "DCR CRD");
  nnk_node *x = nnk_reshape(
      b, c->x, depth_first ? NNK_SHAPE(n, depth, k, k, h, w) : NNK_SHAPE(n, k, k, depth, h, w));
  x = nnk_transpose(b, x, depth_first ? NNK_ORDER(0, 1, 4, 2, 5, 3) : NNK_ORDER(0, 3, 4, 1, 5, 2));
  h = nnk_dim_apply(b, NNK_DIM_MUL, h, k);
  return nnk_reshape(b, x, NNK_SHAPE(n, depth, h, nnk_dim_apply(b, NNK_DIM_MUL, w, k)));
}

static nnk_node *space_to_depth(nnk_call *c) {
  nnk_builder *b = c->b;
  int64_t k = block_size(c);
  if (!k) return NULL;
  const nnk_dim *in = c->x->shape.dims;
  nnk_dim n = in[0], depth = in[1], h = divide_axis(c, 2, k), w = divide_axis(c, 3, k);
  bool depth_first = nnk_attr_choice(c, "mode", "DCR CRD");
  nnk_node *x = nnk_reshape(b, c->x, NNK_SHAPE(n, depth, h, k, w, k));
  x = nnk_transpose(b, x, depth_first ? NNK_ORDER(0, 1, 3, 5, 2, 4) : NNK_ORDER(0, 3, 5, 1, 2, 4));
  return nnk_reshape(b, x, NNK_SHAPE(n, nnk_dim_apply(b, NNK_DIM_MUL, depth, k * k), h, w));
}

// ---- Padding

// Reflects or wraps more than once, which the primitive does not.
static nnk_node *pad_by_gather(nnk_call *c, nnk_node *x, nnk_pad_attrs *pad, int axis) {
  int64_t size = x->shape.dims[axis], begin = pad->begin[axis];
  int64_t period = pad->mode == NNK_PAD_WRAP ? size : nnk_max(2 * size - 2, 1);
  int64_t count = begin + size + pad->end[axis];
  void *room = NULL;
  nnk_node *indices = nnk_blank_constant(c->b, NNK_I32, NNK_SHAPE(count), &room);
  for (int64_t i = 0; indices && i < count; i++) {
    int64_t phase = i - begin - nnk_floor_div(i - begin, period) * period;
    nnk_set_integer(room, NNK_I32, i, phase < size ? phase : period - phase);
  }
  pad->begin[axis] = pad->end[axis] = 0;
  return nnk_gather(c->b, x, indices, axis);
}

// Takes a negative pad out of `*amount`, and returns how much it cuts off.
static int64_t take_crop(nnk_call *c, nnk_dim *amount) {
  if (nnk_is_symbolic(*amount)) return 0;
  if (*amount < -NNK_MAX_DIM || *amount > NNK_MAX_DIM)
    nnk_unsupported(c, "a pad is beyond the limit of %d", NNK_MAX_DIM);
  int64_t crop = nnk_ok(c) ? nnk_max(-*amount, 0) : 0;
  *amount += crop;
  return crop;
}

static nnk_node *cropped(nnk_builder *b, nnk_node *x, const nnk_pad_attrs *crop) {
  if (!x) return NULL;
  nnk_slice_attrs kept = whole(x);
  for (int i = 0; i < x->shape.rank; i++) {
    kept.start[i] = crop->begin[i];
    kept.size[i] = nnk_dim_apply(b, NNK_DIM_SUB, kept.size[i], crop->begin[i] + crop->end[i]);
  }
  return nnk_slice(b, x, &kept);
}

// A crop may reach into constant padding. The other modes see only what the crop leaves.
static nnk_node *crop_and_pad(nnk_call *c, nnk_pad_attrs pad) {
  nnk_pad_attrs crop = {0};
  int rank = c->x->shape.rank;
  for (int i = 0; i < rank; i++) {
    crop.begin[i] = take_crop(c, &pad.begin[i]);
    crop.end[i] = take_crop(c, &pad.end[i]);
  }
  if (pad.mode == NNK_PAD_CONSTANT) return cropped(c->b, nnk_pad(c->b, c->x, &pad), &crop);
  nnk_node *x = cropped(c->b, c->x, &crop);
  for (int i = 0; x && i < rank && pad.mode >= NNK_PAD_REFLECT; i++) {
    int64_t size = x->shape.dims[i], reach = pad.mode == NNK_PAD_REFLECT ? size - 1 : size;
    if (size > 0 && nnk_min(pad.begin[i], pad.end[i]) >= 0 &&
        nnk_max(pad.begin[i], pad.end[i]) > reach)
      x = pad_by_gather(c, x, &pad, i);
  }
  return nnk_pad(c->b, x, &pad);
}

// The primitive holds its value as a double, which rounds an integer from 2^53 on. Integers wrap,
// so one can be taken off before padding with zeros, and put back after.
static nnk_node *pad_with_large(nnk_call *c, nnk_pad_attrs attrs) {
  nnk_node *value = nnk_fill_with(c->b, nnk_known_operand(c, 2), &(nnk_shape){0});
  c->x = nnk_minus(c->b, c->x, value);
  attrs.value = 0;
  return c->x ? nnk_plus(c->b, crop_and_pad(c, attrs), value) : NULL;
}

static nnk_node *pad(nnk_call *c) {
  nnk_pad_attrs attrs = {.mode = nnk_attr_choice(c, "mode", "constant edge reflect wrap")};
  const nnk_node *value = nnk_operand_at(c, 2);
  if (attrs.mode == NNK_PAD_CONSTANT && (!value || value->shape.rank == 0 || value->shape.dims[0]))
    attrs.value = nnk_read_real(c, "value", 2, 0);
  if (c->x->dtype == NNK_F32 && !c->x->doubles) attrs.value = (float)attrs.value;
  nnk_integers pads = nnk_read_sizes(c, "pads", 1);
  int axes[NNK_MAX_RANK];
  int count = nnk_axis_list(c, nnk_read_integers(c, NULL, 3), c->x->shape.rank, axes);
  if (!nnk_expect_count(c, pads.count, 2 * count, "pads")) return NULL;
  for (int i = 0; i < count; i++) {
    attrs.begin[axes[i]] = pads.at[i];
    attrs.end[axes[i]] = pads.at[count + i];
  }
  if (value && c->x->dtype != NNK_F32 && fabs(attrs.value) >= 0x1p53)
    return pad_with_large(c, attrs);
  return crop_and_pad(c, attrs);
}

static nnk_node *center_crop_pad(nnk_call *c) {
  nnk_integers sizes = nnk_read_integers(c, NULL, 1);
  int axes[NNK_MAX_RANK];
  int count = nnk_axis_list(c, nnk_read_integers(c, "axes", NNK_NO_INPUT), c->x->shape.rank, axes);
  if (!nnk_expect_count(c, sizes.count, count, "shape")) return NULL;
  nnk_pad_attrs attrs = {0};
  for (int i = 0; i < count; i++) {
    if (sizes.at[i] < 0) return nnk_invalid(c, "a size is negative");
    int64_t growth = sizes.at[i] - nnk_static_size(c, c->x->shape.dims[axes[i]]);
    attrs.begin[axes[i]] = growth / 2;
    attrs.end[axes[i]] = growth - growth / 2;
  }
  return crop_and_pad(c, attrs);
}

#define MOVES .flags = NNK_MOVES_VALUES

const nnk_operator nnk_movement_operators[] = {
    NNK_OPERATOR("Transpose", 1, "any", "perm", "transpose", "", 1, 1, transpose, MOVES),
    NNK_OPERATOR("Concat", 4, "any", "axis", "concat", "", 1, NNK_VARIADIC, concat),
    NNK_OPERATOR("Split", 2, "any", "axis num_outputs split", "slice",
                 "The sizes must be constant.", 1, 2, split, MOVES),
    NNK_OPERATOR("Slice", 1, "any", "axes ends starts", "slice",
                 "All but the data must be constant.", 1, 5, slice, MOVES),
    NNK_OPERATOR("Expand", 8, "any", "", "expand", "The shape must be constant.", 2, 2, expand,
                 MOVES),
    NNK_OPERATOR("Tile", 6, "any", "", "tile", "The repeats must be constant.", 2, 2, tile, MOVES),
    NNK_OPERATOR("DepthToSpace", 1, "any", "blocksize mode", "reshape transpose", "", 1, 1,
                 depth_to_space, MOVES),
    NNK_OPERATOR("SpaceToDepth", 1, "any", "blocksize mode", "reshape transpose", "", 1, 1,
                 space_to_depth, MOVES),
    NNK_OPERATOR(
        "Pad", 2, "any", "mode pads value", "pad slice",
        "All but the data must be constant. Reflecting or wrapping more than once is a gather.", 1,
        4, pad),
    NNK_OPERATOR("CenterCropPad", 18, "any", "axes", "pad slice", "The shape must be constant.", 2,
                 2, center_crop_pad),
    {{0}},
};
