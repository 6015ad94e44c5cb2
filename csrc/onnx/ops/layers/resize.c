// Resize and Upsample.
#include <math.h>

#include "onnx/ops/call.h"

typedef struct resize_plan {
  nnk_resample_attrs style;  // all but the axes
  nnk_shape shape;           // the result's
  double scales[NNK_MAX_RANK], roi_begin[NNK_MAX_RANK], roi_end[NNK_MAX_RANK];
  int axes[NNK_MAX_RANK], axis_count;  // those that the operands speak of
  bool legacy;                         // Upsample, or Resize before opset 11
} resize_plan;

static bool is_crop(const resize_plan *plan) {
  return plan->style.coordinates == NNK_CROP_AND_RESIZE;
}

static nnk_resample_attrs read_style(nnk_call *c, bool legacy) {
  nnk_resample_attrs style = {.cubic_a = nnk_attr_real(c, "cubic_coeff_a", -0.75)};
  style.filter = nnk_attr_choice(c, "mode", "nearest linear cubic bilinear");
  if (style.filter > NNK_CUBIC) style.filter = NNK_LINEAR;
  style.tie = nnk_attr_choice(c, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
  style.coordinates = nnk_attr_choice(c, "coordinate_transformation_mode",
                                      "half_pixel half_pixel_symmetric pytorch_half_pixel "
                                      "align_corners asymmetric tf_half_pixel_for_nn "
                                      "tf_crop_and_resize");
  style.exclude_outside = nnk_attr_int(c, "exclude_outside", 0) != 0;
  style.antialias = nnk_attr_int(c, "antialias", 0) && style.filter != NNK_NEAREST;
  if (legacy) {
    style.coordinates = NNK_ASYMMETRIC;
    style.tie = NNK_FLOOR;
  }
  return style;
}

static void read_roi(nnk_call *c, resize_plan *plan) {
  for (int i = 0; i < NNK_MAX_RANK; i++) plan->roi_end[i] = 1;
  nnk_doubles roi = is_crop(plan) ? nnk_read_reals(c, NULL, 1) : (nnk_doubles){0};
  if (!roi.count || !nnk_expect_count(c, roi.count, 2 * plan->axis_count, "roi")) return;
  for (int i = 0; i < plan->axis_count; i++) {
    plan->roi_begin[plan->axes[i]] = roi.at[i];
    plan->roi_end[plan->axes[i]] = roi.at[plan->axis_count + i];
  }
}

static nnk_dim scaled_size(nnk_call *c, nnk_dim size, double scale) {
  enum { DENOMINATOR = 1 << 16 };
  if (!(scale > 0 && scale <= NNK_MAX_DIM)) {
    nnk_invalid(c, "a scale is %g, and must be positive and finite", scale);
    return 0;
  }
  if (nnk_is_symbolic(size) && scale * DENOMINATOR == floor(scale * DENOMINATOR)) {
    int64_t times = (int64_t)(scale * DENOMINATOR), divisor = DENOMINATOR;
    for (; times % 2 == 0 && divisor > 1; divisor /= 2) times /= 2;
    size = nnk_dim_apply(c->b, NNK_DIM_MUL, size, times);
    return nnk_dim_apply(c->b, NNK_DIM_FLOOR_DIV, size, divisor);
  }
  // The product is rounded to float32, like the scale, so that 10 * 0.7 is 7.
  double product = (double)nnk_static_size(c, size) * scale;
  return (nnk_dim)(product < 0x1p24 ? (float)product : product);
}

static void use_scales(nnk_call *c, nnk_doubles scales, resize_plan *plan) {
  if (!nnk_expect_count(c, scales.count, plan->axis_count, "scales")) return;
  for (int i = 0; i < scales.count; i++) {
    int axis = plan->axes[i];
    plan->scales[axis] = scales.at[i];
    plan->shape.dims[axis] = scaled_size(c, plan->shape.dims[axis], scales.at[i]);
  }
}

// One ratio scales every axis. Sizes are rounded half up in integers, as a product of floats may
// fall just short of a tie.
static void keep_aspect(nnk_call *c, nnk_integers sizes, bool not_larger, resize_plan *plan) {
  int64_t to = 0, from = 0;
  for (int i = 0; i < sizes.count; i++) {
    int64_t wanted = nnk_static_size(c, sizes.at[i]);
    int64_t size = nnk_static_size(c, plan->shape.dims[plan->axes[i]]);
    if (wanted < 0 || wanted > NNK_MAX_DIM) nnk_invalid(c, "a size is %lld", (long long)wanted);
    if (!nnk_ok(c)) return;
    bool decides = not_larger ? wanted * from < to * size : wanted * from > to * size;
    if (size == 0 || (from && !decides)) continue;
    to = wanted;
    from = size;
  }
  if (!to || !from) {
    nnk_invalid(c, "keeping the aspect ratio needs sizes above 0");
    return;
  }
  for (int i = 0; i < sizes.count; i++) {
    nnk_dim *size = &plan->shape.dims[plan->axes[i]];
    *size = (*size * to + from / 2) / from;
    plan->scales[plan->axes[i]] = (double)to / (double)from;
  }
}

static void use_sizes(nnk_call *c, nnk_integers sizes, resize_plan *plan) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy = nnk_attr_choice(c, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  if (!nnk_expect_count(c, sizes.count, plan->axis_count, "sizes")) return;
  if (policy != STRETCH) {
    keep_aspect(c, sizes, policy == NOT_LARGER, plan);
    return;
  }
  for (int i = 0; i < sizes.count; i++) plan->shape.dims[plan->axes[i]] = sizes.at[i];
}

static bool changes(const resize_plan *plan, const nnk_node *x, int axis) {
  return plan->shape.dims[axis] != x->shape.dims[axis] ||
         (plan->scales[axis] != 0 && plan->scales[axis] != 1) || plan->roi_begin[axis] != 0 ||
         plan->roi_end[axis] != 1;
}

// Before opset 11, the nearest pixel is the next one along an axis that shrinks.
static int64_t tie_of(const resize_plan *plan, int axis) {
  bool shrinks = plan->legacy && plan->style.filter == NNK_NEAREST && plan->scales[axis] < 1;
  return shrinks ? NNK_CEIL : plan->style.tie;
}

static void add_axis(const resize_plan *plan, int axis, nnk_resample_attrs *attrs) {
  int64_t i = attrs->axis_count++;
  attrs->tie = tie_of(plan, axis);
  attrs->axes[i] = axis;
  attrs->sizes[i] = plan->shape.dims[axis];
  attrs->scales[i] = plan->scales[axis];
  attrs->roi_begin[i] = plan->roi_begin[axis];
  attrs->roi_end[i] = plan->roi_end[axis];
}

// Every filter is separable, so more than two axes are taken two at a time, from the last.
static nnk_node *filter_axes(nnk_call *c, const resize_plan *plan, nnk_node *x) {
  int axes[NNK_MAX_RANK], count = 0;
  for (int i = 0; i < plan->shape.rank; i++)
    if (changes(plan, c->x, i)) axes[count++] = i;
  while (count > 0) {
    nnk_resample_attrs attrs = plan->style;
    int last = axes[--count];
    if (count && tie_of(plan, axes[count - 1]) == tie_of(plan, last))
      add_axis(plan, axes[--count], &attrs);
    add_axis(plan, last, &attrs);
    x = nnk_resize(c->b, x, &attrs);
  }
  return x;
}

// The nearest neighbour of any type: resizing the positions tells which to gather.
static nnk_node *gather_axes(nnk_call *c, const resize_plan *plan) {
  nnk_node *x = c->x;
  for (int axis = 0; axis < plan->shape.rank; axis++) {
    if (!changes(plan, c->x, axis)) continue;
    int64_t size = nnk_static_size(c, c->x->shape.dims[axis]);
    if (size > 1 << 24) return nnk_unsupported(c, "an axis of integers may be at most 2^24 long");
    nnk_resample_attrs attrs = plan->style;
    add_axis(plan, axis, &attrs);
    attrs.axes[0] = 0;
    nnk_node *positions = nnk_resize(c->b, nnk_iota(c->b, NNK_F32, size, 0, 1), &attrs);
    x = nnk_gather(c->b, x, nnk_cast(c->b, positions, NNK_I32), axis);
  }
  return x;
}

static nnk_node *filter_integers(nnk_call *c, const resize_plan *plan) {
  nnk_dtype dtype = c->x->dtype;
  if (nnk_dtype_size(dtype) > 2 || dtype == NNK_BOOL)
    return nnk_unsupported(c, "only floats and 8- or 16-bit integers are interpolated. Add a Cast");
  return nnk_saturate(c->b, filter_axes(c, plan, nnk_cast(c->b, c->x, NNK_F32)), NULL, dtype);
}

// Gives extrapolation_value to the positions along `axis` that a crop takes from outside the input.
static nnk_node *mask_outside(nnk_call *c, const resize_plan *plan, nnk_node *x, int axis) {
  double begin = plan->roi_begin[axis], end = plan->roi_end[axis];
  if (fmin(begin, end) >= 0 && fmax(begin, end) <= 1) return x;
  int64_t count = nnk_static_size(c, plan->shape.dims[axis]);
  double last = (double)nnk_static_size(c, c->x->shape.dims[axis]) - 1;
  void *room = NULL;
  nnk_node *inside = nnk_blank_constant(c->b, NNK_BOOL, NNK_SHAPE(count), &room);
  for (int64_t i = 0; inside && i < count; i++) {
    double along = count > 1 ? (double)i / (double)(count - 1) : 0.5;
    float position = (float)((begin + along * (end - begin)) * last);
    nnk_set_integer(room, NNK_BOOL, i, position >= 0 && position <= last);
  }
  inside = nnk_along_axis(c->b, inside, axis, plan->shape.rank);
  if (c->x->dtype != nnk_inner_dtype(c->inputs[0].declared))
    return nnk_unsupported(c, "a quantized tensor cannot be cropped past its edge. Dequantize it");
  return nnk_masked(c->b, inside, x, nnk_attr_real(c, "extrapolation_value", 0));
}

static nnk_node *resize(nnk_call *c) {
  bool legacy = c->op->variant || c->opset < 11;
  resize_plan plan = {.style = read_style(c, legacy), .shape = c->x->shape, .legacy = legacy};
  nnk_integers axes = nnk_read_integers(c, "axes", NNK_NO_INPUT);
  plan.axis_count = nnk_axis_list(c, axes, plan.shape.rank, plan.axes);
  read_roi(c, &plan);
  nnk_integers sizes = nnk_read_sizes(c, NULL, 3);
  if (sizes.count)
    use_sizes(c, sizes, &plan);
  else
    use_scales(c, nnk_read_reals(c, "scales", legacy ? 1 : 2), &plan);
  if (!nnk_ok(c)) return NULL;
  nnk_node *x = NULL;
  if (c->x->dtype == NNK_F32)
    x = filter_axes(c, &plan, c->x);
  else
    x = plan.style.filter == NNK_NEAREST ? gather_axes(c, &plan) : filter_integers(c, &plan);
  for (int axis = 0; axis < plan.shape.rank; axis++) x = mask_outside(c, &plan, x, axis);
  return x;
}

const nnk_operator nnk_resize_operators[] = {
    NNK_OPERATOR(
        "Resize", 10, "any",
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
        "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
        "resample",
        "All but the data must be constant. The nearest neighbour of integers is a gather.", 1, 4,
        resize, false, NNK_MOVES_VALUES),
    NNK_OPERATOR("Upsample", 7, "any", "mode scales", "resample", "The scales must be constant.", 1,
                 2, resize, true, NNK_MOVES_VALUES),
    {{0}},
};
