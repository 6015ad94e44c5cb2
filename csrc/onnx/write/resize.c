#include <math.h>

#include "onnx/write/writer.h"

// Whether the scales alone give the sizes. A size needs no scale of its own if their ratio is one.
static bool find_scales(const nnk_resample_attrs *r, const nnk_shape *in, float *scales) {
  bool given = false, exact = true;
  for (int i = 0; i < r->axis_count; i++) {
    nnk_dim from = in->dims[r->axes[i]], to = r->sizes[i];
    float *scale = &scales[r->axes[i]];
    given |= r->scales[i] > 0;
    if (nnk_is_symbolic(from) || nnk_is_symbolic(to)) {
      *scale = from == to && r->scales[i] == 0 ? 1 : (float)r->scales[i];
      exact &= *scale > 0;
    } else {
      *scale = (float)(r->scales[i] > 0 ? r->scales[i] : (double)to / (double)nnk_max(from, 1));
      exact &= floorf(*scale * (float)from) == (float)to;
    }
  }
  return given && exact;
}

// The keep_aspect_ratio_policy under which the sizes give the scales, or NULL if there is none.
static const char *find_policy(const nnk_resample_attrs *r, const nnk_shape *in) {
  double ratios[2] = {0}, tolerance = 1e-6 * r->scales[0];
  bool stretched = true;
  for (int i = 0; i < r->axis_count; i++) {
    ratios[i] = (double)r->sizes[i] / (double)nnk_max(in->dims[r->axes[i]], 1);
    stretched &= r->scales[i] == 0 || fabs(ratios[i] - r->scales[i]) <= 1e-6 * r->scales[i];
  }
  if (stretched) return "stretch";
  if (r->axis_count != 2 || r->scales[0] != r->scales[1]) return NULL;
  if (fabs(fmin(ratios[0], ratios[1]) - r->scales[0]) <= tolerance) return "not_larger";
  return fabs(fmax(ratios[0], ratios[1]) - r->scales[0]) <= tolerance ? "not_smaller" : NULL;
}

static void mode_attributes(nnk_writer *w, const nnk_resample_attrs *r) {
  static const char *const FILTERS[] = {"nearest", "linear", "cubic"};
  nnk_coordinates coordinates = (nnk_coordinates)r->coordinates;
  nnk_tie tie = (nnk_tie)r->tie;
  if (coordinates == NNK_TF_HALF_PIXEL_FOR_NN) {  // gone since opset 13; half a pixel further on
    if (r->filter != NNK_NEAREST || (tie != NNK_FLOOR && tie != NNK_PREFER_FLOOR))
      nnk_out_refuse(w, "this use of tf_half_pixel_for_nn");
    coordinates = NNK_HALF_PIXEL;
    tie = tie == NNK_FLOOR ? NNK_PREFER_CEIL : NNK_CEIL;
  }
  if (coordinates == NNK_HALF_PIXEL_SYMMETRIC) nnk_out_need(w, 19, "half_pixel_symmetric");
  nnk_out_string(w, "coordinate_transformation_mode", nnk_coordinates_name(coordinates));
  nnk_out_string(w, "mode", FILTERS[r->filter]);
  if (r->filter == NNK_NEAREST) {
    nnk_out_string(w, "nearest_mode", nnk_tie_name(tie));
    return;
  }
  if (r->filter == NNK_CUBIC) nnk_out_float(w, "cubic_coeff_a", r->cubic_a);
  if (r->exclude_outside && (r->filter == NNK_CUBIC || r->antialias))
    nnk_out_int(w, "exclude_outside", 1);
  if (r->antialias) {
    nnk_out_need(w, 18, "antialiasing");
    nnk_out_int(w, "antialias", 1);
  }
}

static nnk_out_value *resize(nnk_writer *w, nnk_out_value *x, const nnk_shape *in,
                             const nnk_resample_attrs *r) {
  float scales[NNK_MAX_RANK] = {0}, region[2 * NNK_MAX_RANK] = {0};
  for (int axis = 0; axis < in->rank; axis++) scales[axis] = 1;
  bool by_scales = find_scales(r, in, scales);
  const char *policy = by_scales ? "stretch" : find_policy(r, in);
  if (!policy) return nnk_out_refuse(w, "a resize whose sizes do not follow from its scales");
  bool keeps_aspect = *policy == 'n';  // then the inputs cover only the resized axes
  nnk_shape sizes = keeps_aspect ? (nnk_shape){2, {0}} : *in;
  for (int axis = 0; axis < sizes.rank; axis++) region[sizes.rank + axis] = 1;
  for (int i = 0; i < r->axis_count; i++) {
    int64_t at = keeps_aspect ? i : r->axes[i];
    sizes.dims[at] = r->sizes[i];
    region[at] = (float)r->roi_begin[i];
    region[sizes.rank + at] = (float)r->roi_end[i];
  }
  nnk_out_value *inputs[4] = {x};
  if (r->coordinates == NNK_CROP_AND_RESIZE) inputs[1] = nnk_out_floats(w, region, 2 * sizes.rank);
  if (by_scales)
    inputs[2] = nnk_out_floats(w, scales, in->rank);
  else
    inputs[3] = nnk_out_sizes(w, sizes.dims, sizes.rank);
  nnk_out_value *y = nnk_out_apply(w, "Resize", inputs, 4);
  mode_attributes(w, r);
  if (keeps_aspect) {
    nnk_out_need(w, 18, "a resize that keeps its aspect ratio");
    nnk_out_ints(w, "axes", r->axes, 2);
    nnk_out_string(w, "keep_aspect_ratio_policy", policy);
  }
  return y;
}

// Runtimes interpolate only images, so other axes are first moved to where an image has its own.
static nnk_out_value *resize_as_image(nnk_writer *w, nnk_resample_attrs r) {
  const nnk_shape *in = &w->node->inputs[0]->shape;
  int rank = in->rank, kept = rank - (int)r.axis_count;
  int64_t order[NNK_MAX_RANK] = {0}, back[NNK_MAX_RANK] = {0};
  nnk_shape moved = {rank, {0}}, image = {4, {1, 1, 1, 1}};
  for (int axis = 0, others = 0, i = 0; axis < rank; axis++) {
    bool resized = i < r.axis_count && axis == r.axes[i];
    back[axis] = resized ? kept + i : others++;
    order[back[axis]] = axis;
    moved.dims[back[axis]] = w->node->shape.dims[axis];
    if (!resized) continue;
    r.axes[i] = 4 - r.axis_count + i;
    image.dims[r.axes[i++]] = in->dims[axis];
  }
  image.dims[1] = nnk_dim_product(&w->build, &moved, 0, kept);
  nnk_out_value *x =
      nnk_out_reshaped(w, nnk_out_transposed(w, nnk_out_input(w, 0), order, rank), &image);
  return nnk_out_transposed(w, nnk_out_reshaped(w, resize(w, x, &image, &r), &moved), back, rank);
}

nnk_out_value *nnk_write_resample(nnk_writer *w) {
  const nnk_resample_attrs *r = &w->node->attrs.resample;
  const nnk_shape *in = &w->node->inputs[0]->shape;
  if (r->filter != NNK_NEAREST && (in->rank != 4 || r->axes[0] < 2)) return resize_as_image(w, *r);
  return resize(w, nnk_out_input(w, 0), in, r);
}
