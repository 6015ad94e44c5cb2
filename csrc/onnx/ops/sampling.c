// Sampling at positions that are only known at run time.
#include "onnx/call.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { MOST_AXES = 3, MOST_TAPS = 4 };

typedef struct sampler {
  nnk_builder *b;
  int filter, padding;
  bool corners;
} sampler;

// What one tap reads along one axis, for every sample.
typedef struct tap {
  nnk_node *offset, *weight;  // the weight is NULL for 1
} tap;

static nnk_node *linear(nnk_builder *b, nnk_node *x, double slope, double shift) {
  return nnk_binary_with(b, NNK_X_ADD, nnk_scaled(b, x, slope), shift);
}

// The filter's value for tap `index`, at `fraction` of the way between two pixels.
static nnk_node *tap_weight(const sampler *s, nnk_node *fraction, int index) {
  const double a = -0.75;
  nnk_builder *b = s->b;
  if (s->filter == NEAREST) return NULL;
  if (s->filter == LINEAR) return index ? fraction : linear(b, fraction, -1, 1);
  nnk_node *distance = nnk_unary(b, NNK_X_ABS, linear(b, fraction, 1, 1 - index));
  bool near = index == 1 || index == 2;
  nnk_node *sum = near ? linear(b, distance, a + 2, -a - 3) : linear(b, distance, a, -5 * a);
  sum = linear(b, nnk_times(b, sum, distance), 1, near ? 0 : 8 * a);
  return linear(b, nnk_times(b, sum, distance), 1, near ? 1 : -4 * a);
}

static nnk_node *reflect(const sampler *s, nnk_node *pixel, double size) {
  nnk_builder *b = s->b;
  double margin = s->corners ? 0 : 0.5, period = 2 * (size - 1 + 2 * margin);
  if (size == 1) return pixel;
  nnk_node *distance = nnk_unary(b, NNK_X_ABS, linear(b, pixel, 1, margin));
  nnk_node *phase = nnk_binary_with(b, NNK_X_FMOD, distance, period);
  return linear(b, nnk_binary(b, NNK_X_MIN, phase, linear(b, phase, -1, period)), 1, -margin);
}

static int tap_count(const sampler *s) {
  return s->filter == CUBIC ? 4 : 1 + (s->filter == LINEAR);
}

// `position` runs from -1 to 1 over an axis of `size` pixels that are `stride` elements apart.
static void find_taps(const sampler *s, nnk_node *position, double size, double stride, tap *taps) {
  nnk_builder *b = s->b;
  position = linear(b, position, 1, 1);
  position =
      s->corners ? nnk_scaled(b, position, (size - 1) / 2) : linear(b, position, size / 2, -0.5);
  nnk_node *base = nnk_unary(b, s->filter == NEAREST ? NNK_X_ROUND : NNK_X_FLOOR, position);
  nnk_node *fraction = nnk_minus(b, position, base);
  for (int i = 0; i < tap_count(s); i++) {
    nnk_node *pixel = linear(b, base, 1, i - (s->filter == CUBIC));
    if (s->padding == REFLECTION) pixel = reflect(s, pixel, size);
    nnk_node *inside = nnk_clamped(b, pixel, 0, size - 1), *weight = tap_weight(s, fraction, i);
    if (s->padding == ZEROS) {
      if (!weight) weight = nnk_real(b, 1);
      weight = nnk_masked(b, nnk_binary(b, NNK_X_EQUAL, pixel, inside), weight, 0);
    }
    taps[i] = (tap){nnk_scaled(b, nnk_cast(b, inside, NNK_I32), stride), weight};
  }
}

// Sums the weighted values at every combination of one tap along each axis.
static nnk_node *sum_taps(const sampler *s, nnk_node *planes, tap taps[][MOST_TAPS], int axes,
                          const nnk_shape *shape) {
  nnk_builder *b = s->b;
  int count = tap_count(s), combinations = 1;
  for (int axis = 0; axis < axes; axis++) combinations *= count;
  nnk_node *sum = NULL;
  for (int i = 0; i < combinations; i++) {
    tap joint = taps[0][i % count];
    for (int axis = 1, rest = i / count; axis < axes; axis++, rest /= count) {
      joint.offset = nnk_plus(b, joint.offset, taps[axis][rest % count].offset);
      joint.weight = nnk_affine(b, joint.weight, taps[axis][rest % count].weight, NULL);
    }
    nnk_node *values = nnk_gather_elements(b, planes, nnk_expand(b, joint.offset, shape), 2);
    sum = nnk_affine(b, values, joint.weight, sum);
  }
  return sum;
}

static nnk_node *grid_sample(nnk_call *c) {
  nnk_builder *b = c->b;
  nnk_node *grid = nnk_operand(c, 1);
  nnk_shape shape = c->x->shape;
  int axes = shape.rank - 2;
  if (!nnk_require_rank(c, c->x, 3, 2 + MOST_AXES, "the input") ||
      !nnk_require_rank(c, grid, shape.rank, shape.rank, "the grid"))
    return NULL;
  if (grid->shape.dims[axes + 1] != axes || grid->dtype != NNK_F32)
    return nnk_invalid(c, "the grid needs %d float coordinates for each sample", axes);
  int mode = nnk_attr_choice(c, "mode", "linear nearest cubic bilinear nearest bicubic");
  sampler s = {b, mode % 3, nnk_attr_choice(c, "padding_mode", "zeros border reflection"),
               nnk_attr_int(c, "align_corners", 0)};
  nnk_dim samples = nnk_dim_product(b, &grid->shape, 1, axes + 1);
  nnk_node *points = nnk_reshape(b, grid, NNK_SHAPE(shape.dims[0], 1, samples, axes));
  tap taps[MOST_AXES][MOST_TAPS] = {0};
  int64_t stride = 1;
  for (int i = 0; i < axes; i++) {  // coordinates start with the last axis
    int axis = shape.rank - 1 - i;
    int64_t size = nnk_static_size(c, shape.dims[axis]);
    find_taps(&s, nnk_take(b, points, 3, i), (double)size, (double)stride, taps[i]);
    stride = nnk_saturating_mul(stride, size);
    shape.dims[axis] = grid->shape.dims[axis - 1];
  }
  nnk_node *planes = nnk_reshape(b, c->x, NNK_SHAPE(shape.dims[0], shape.dims[1], stride));
  nnk_node *sum =
      sum_taps(&s, planes, taps, axes, NNK_SHAPE(shape.dims[0], shape.dims[1], samples));
  return nnk_reshape(b, sum, &shape);
}

static nnk_node *affine_grid(nnk_call *c) {
  nnk_builder *b = c->b;
  nnk_integers size = nnk_read_integers(c, NULL, 1);
  int axes = size.count - 2;
  if (axes < 2 || axes > MOST_AXES ||
      !nnk_shape_equal(&c->x->shape, NNK_SHAPE(size.at[0], axes, axes + 1)))
    return nnk_invalid(c, "theta must be [N,2,3] for a size of four numbers, or [N,3,4] for five");
  nnk_shape shape = {axes + 2, {size.at[0], 1, 1, 1, 1}};
  shape.dims[axes + 1] = axes;
  bool corners = nnk_attr_int(c, "align_corners", 0);
  nnk_node *grid = nnk_reshape(b, nnk_take(b, c->x, 2, axes), &shape);
  for (int i = 0; i < axes; i++) {  // coordinates start with the last axis
    int64_t count = size.at[axes + 1 - i];
    double span = corners && count > 1 ? (double)count - 1 : (double)count;
    nnk_node *steps = nnk_iota(b, NNK_F32, count, axes - i, axes + 2);
    steps = linear(b, steps, 2 / span, (1 - (double)count) / span);
    grid = nnk_affine(b, steps, nnk_reshape(b, nnk_take(b, c->x, 2, i), &shape), grid);
  }
  return grid;
}

const nnk_operator nnk_sampling_operators[] = {
    NNK_OPERATOR("GridSample", 16, "float", "align_corners mode padding_mode",
                 "gather_elements integer map", "Up to three spatial axes.", 2, 2, grid_sample),
    NNK_OPERATOR("AffineGrid", 20, "float", "align_corners", "map", "The size must be constant.", 2,
                 2, affine_grid),
    {{0}},
};
