#include <math.h>

#include "base/limits.h"
#include "ir/ops/common.h"

static nnk_status infer_axis(nnk_node *node, int i, nnk_diag *diag) {
  const nnk_resample_attrs *r = &node->attrs.resample;
  NNK_TRY(nnk_expect_axis(node, r->axes[i], diag));
  if (i && r->axes[i] <= r->axes[0]) return nnk_bad_node(diag, node, "its axes are out of order");
  if (!isfinite(r->scales[i]) || r->scales[i] < 0)
    return nnk_bad_node(diag, node, "a scale is %g, and must be positive", r->scales[i]);
  if (!isfinite(r->roi_begin[i]) || !isfinite(r->roi_end[i]))
    return nnk_bad_node(diag, node, "its region of interest is not finite");
  nnk_dim *size = &node->shape.dims[r->axes[i]];
  if (*size == 0 && r->sizes[i] > 0)
    return nnk_bad_node(diag, node, "axis %lld is empty, and cannot be resized to %lld",
                        (long long)r->axes[i], (long long)r->sizes[i]);
  *size = r->sizes[i];
  return NNK_OK;
}

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const nnk_resample_attrs *r = &node->attrs.resample;
  NNK_TRY(nnk_expect_dtype(node, 0, NNK_F32, diag));
  NNK_TRY(nnk_expect_within(node, "the filter", r->filter, 0, NNK_CUBIC, diag));
  NNK_TRY(nnk_expect_within(node, "the nearest mode", r->tie, 0, NNK_CEIL, diag));
  NNK_TRY(
      nnk_expect_within(node, "the coordinate mode", r->coordinates, 0, NNK_CROP_AND_RESIZE, diag));
  NNK_TRY(nnk_expect_within(node, "the number of resized axes", r->axis_count, 1, 2, diag));
  if (!isfinite(r->cubic_a)) return nnk_bad_node(diag, node, "its cubic coefficient is not finite");
  nnk_infer_like_input(node);
  for (int i = 0; i < r->axis_count; i++) NNK_TRY(infer_axis(node, i, diag));
  return NNK_OK;
}

// The divisor of the simple fraction that a float32 scale was rounded from, such as 5 for 1.2;
// or 1.
static double divisor_of(double scale) {
  for (int divisor = 1; divisor <= 100; divisor++)
    if ((float)(round(scale * divisor) / divisor) == (float)scale) return divisor;
  return 1;
}

// The scale is kept as the fraction `grown / base`, so that positions that should be whole are.
static nnk_resample_axis axis_of(const nnk_resample_attrs *r, int i, int64_t in_size) {
  double in = (double)in_size, out = (double)r->sizes[i];
  double grown = r->scales[i] > 0 ? r->scales[i] : out, base = r->scales[i] > 0 ? 1 : in;
  if (r->scales[i] > 0 && r->filter == NNK_NEAREST) {
    base = divisor_of(grown);
    if (base > 1) grown = round(grown * base);
  }
  bool stretched = r->antialias && r->filter != NNK_NEAREST && grown < base;
  nnk_resample_axis axis = {
      in_size, r->sizes[i], base, (base - grown) / 2, grown, stretched ? base / grown : 1};
  double first = r->roi_begin[i] * (in - 1), last = r->roi_end[i] * (in - 1);
  switch (r->coordinates) {
    case NNK_HALF_PIXEL_SYMMETRIC:
      axis.start += (in * grown - out * base) / 2;
      break;
    case NNK_PYTORCH_HALF_PIXEL:
      if (out <= 1) axis.start = 0;
      break;
    case NNK_ASYMMETRIC:
      axis.start = 0;
      break;
    case NNK_TF_HALF_PIXEL_FOR_NN:
      axis.start = base / 2;
      break;
    case NNK_ALIGN_CORNERS:
      axis.step = in - 1;
      axis.start = 0;
      axis.divisor = fmax(out - 1, 1);
      break;
    case NNK_CROP_AND_RESIZE:
      axis.step = last - first;
      axis.start = out > 1 ? first * (out - 1) : (first + last) / 2;
      axis.divisor = fmax(out - 1, 1);
      break;
    default:
      break;
  }
  return axis;
}

nnk_resample nnk_resample_of(const nnk_node *node) {
  const nnk_resample_attrs *r = &node->attrs.resample;
  nnk_resample resample = {
      r->filter, r->tie, r->exclude_outside != 0, r->cubic_a, {{0}, {1, 1, 1, 0, 1, 1}}};
  for (int i = 0; i < r->axis_count; i++)
    resample.axes[i] = axis_of(r, i, node->inputs[0]->shape.dims[r->axes[i]]);
  resample.position_bits = r->position_bits;
  return resample;
}

// A tensor is [outer, rows, middle, columns, channels]; this is its image at one outer and middle.
static nnk_tile image_of(const nnk_resample_attrs *r, const nnk_dense *x, int64_t outer,
                         int64_t middle) {
  nnk_around rows = nnk_around_axis(x, r->axes[0]);
  nnk_around columns =
      r->axis_count == 2 ? nnk_around_axis(x, r->axes[1]) : (nnk_around){1, 1, rows.inner};
  float *data =
      (float *)x->data + outer * rows.size * rows.inner + middle * columns.size * columns.inner;
  ptrdiff_t size = sizeof(float);
  return (nnk_tile){(unsigned char *)data,
                    {{0, rows.size}, {0, columns.size}, {0, columns.inner}},
                    0,
                    rows.size,
                    rows.inner * size,
                    columns.inner * size,
                    size,
                    nnk_plain_format(NNK_F32)};
}

static nnk_status evaluate(const nnk_evaluation *e) {
  const nnk_resample_attrs *r = &e->node->attrs.resample;
  nnk_resample resample = nnk_resample_of(e->node);
  if (!nnk_resample_valid(&resample) || nnk_resample_table_bytes(&resample) > NNK_MAX_FOLDED_BYTES)
    return nnk_fail(e->diag, NNK_BAD_INPUT, "its scales or region are out of range");
  void *tables =
      nnk_arena_raw(e->scratch, (size_t)nnk_resample_table_bytes(&resample) + NNK_ALIGNMENT);
  void *workspace =
      nnk_arena_raw(e->scratch, (size_t)nnk_resample_workspace_bytes(&resample) + NNK_ALIGNMENT);
  if (!tables || !workspace) return nnk_out_of_memory(e->diag);
  tables = (char *)tables + -(uintptr_t)tables % NNK_ALIGNMENT;
  workspace = (char *)workspace + -(uintptr_t)workspace % NNK_ALIGNMENT;
  nnk_resample_prepare(&resample, tables);
  int64_t outers = nnk_dense_span(e->out, 0, (int)r->axes[0]);
  int64_t middles = nnk_dense_span(e->out, (int)r->axes[0] + 1, (int)r->axes[r->axis_count - 1]);
  for (int64_t i = 0; i < outers * middles; i++) {
    nnk_tile in = image_of(r, e->inputs, i / middles, i % middles);
    nnk_tile out = image_of(r, e->out, i / middles, i % middles);
    nnk_resample_run(&resample, tables, NNK_ISA_SCALAR, &in, &out, workspace);
  }
  return NNK_OK;
}

static bool keeps_grid(const nnk_node *node) { return node->attrs.resample.filter == NNK_NEAREST; }

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  static const char *const FILTERS[] = {"nearest", "linear", "cubic"};
  const nnk_resample_attrs *r = &node->attrs.resample;
  nnk_bytes_printf(text, " %s %s", FILTERS[r->filter],
                   nnk_coordinates_name((nnk_coordinates)r->coordinates));
  if (r->filter == NNK_NEAREST) nnk_bytes_printf(text, " %s", nnk_tie_name((nnk_tie)r->tie));
  if (r->antialias) nnk_bytes_printf(text, " antialias");
  if (r->exclude_outside) nnk_bytes_printf(text, " exclude_outside");
  nnk_print_list(graph, "axes", r->axes, r->axis_count, text);
}

const char *nnk_coordinates_name(nnk_coordinates coordinates) {
  static const char *const NAMES[] = {
      "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};
  return NAMES[coordinates];
}

const char *nnk_tie_name(nnk_tie tie) {
  static const char *const NAMES[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
  return NAMES[tie];
}

static nnk_size_lists sizes(nnk_attrs *attrs) {
  return (nnk_size_lists){.lists = {attrs->resample.sizes}, .length = attrs->resample.axis_count};
}

static int64_t work(const nnk_node *node) {
  int64_t each = NNK_COSTLY_ELEMENT;
  for (int i = 0; i < node->attrs.resample.axis_count; i++) {
    int64_t axis = node->attrs.resample.axes[i];  // one axis may grow before the other shrinks
    int64_t shrinkage = node->inputs[0]->shape.dims[axis] / nnk_max(node->shape.dims[axis], 1);
    each = nnk_saturating_mul(each, nnk_max(shrinkage, 1));
  }
  return each;
}

const nnk_op nnk_op_resample = {
    .name = "resample",
    .engine = NNK_ENGINE_RESAMPLE,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = keeps_grid,
    .sizes = sizes,
    .work = work,
    .print = print,
};
