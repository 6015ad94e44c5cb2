#include "kernels/resample.h"

#include <math.h>

#include "base/limits.h"
#include "kernels/rows/rows.h"

enum { MOST_POSITION_BITS = 24, GUARD_BITS = 2 };

// ---- Geometry

static bool axis_valid(const nnk_resample_axis *axis) {
  return axis->in_size >= 1 && axis->in_size <= NNK_MAX_DIM && axis->out_size >= 1 &&
         axis->out_size <= NNK_MAX_DIM && isfinite(axis->step) && isfinite(axis->start) &&
         isfinite(axis->divisor) && axis->divisor != 0 && axis->support >= 1 &&
         axis->support <= 4 * (double)axis->in_size;
}

bool nnk_resample_valid(const nnk_resample *resample) {
  return resample->filter >= NNK_NEAREST && resample->filter <= NNK_CUBIC &&
         resample->tie >= NNK_PREFER_FLOOR && resample->tie <= NNK_CEIL &&
         resample->position_bits >= 0 && resample->position_bits <= MOST_POSITION_BITS &&
         fabs(resample->cubic_a) <= 1e6 && axis_valid(&resample->axes[0]) &&
         axis_valid(&resample->axes[1]);
}

// How far from a sample its taps lie; 0 if it is one input, unweighted.
static double radius(const nnk_resample *resample, const nnk_resample_axis *axis) {
  bool left_alone = axis->step == axis->divisor && axis->start == 0 && axis->support == 1 &&
                    axis->out_size <= axis->in_size;
  if (resample->filter == NNK_NEAREST || left_alone) return 0;
  return (resample->filter == NNK_CUBIC ? 2 : 1) * axis->support;
}

static double nearest(double position, int64_t tie) {
  double below = floor(position), fraction = position - below;
  bool up = tie == NNK_CEIL          ? fraction > 0
            : tie == NNK_PREFER_CEIL ? fraction >= 0.5
                                     : tie == NNK_PREFER_FLOOR && fraction > 0.5;
  return below + up;
}

static double round_half_up(double position, int64_t fractional_bits) {
  double units = (double)(INT64_C(1) << fractional_bits);
  return nearest(position * units, NNK_PREFER_CEIL) / units;
}

// Samples further outside than the filter reaches are all alike.
static double sample_position(const nnk_resample *resample, const nnk_resample_axis *axis,
                              int64_t output, double reach) {
  double position = ((double)output * axis->step + axis->start) / axis->divisor;
  int64_t bits = resample->position_bits;
  if (bits && resample->filter == NNK_LINEAR)
    position = round_half_up(round_half_up(position, bits + GUARD_BITS), bits);
  return fmin(fmax(position, -reach - 1), (double)axis->in_size + reach);
}

// The positions that an output weighs, some of which may be past the edges.
static nnk_span footprint(const nnk_resample *resample, const nnk_resample_axis *axis,
                          int64_t output) {
  double reach = radius(resample, axis), position = sample_position(resample, axis, output, reach);
  if (reach > 0)
    return (nnk_span){(int64_t)floor(position - reach) + 1, (int64_t)ceil(position + reach)};
  int64_t index = (int64_t)nearest(
      position, resample->filter == NNK_NEAREST ? resample->tie : NNK_PREFER_FLOOR);
  return (nnk_span){index, index + 1};
}

static nnk_span inside(const nnk_resample_axis *axis, nnk_span span) {
  return (nnk_span){nnk_clamp(span.begin, 0, axis->in_size - 1),
                    nnk_clamp(span.end, 1, axis->in_size)};
}

static nnk_span hull(nnk_span a, nnk_span b) {
  return (nnk_span){nnk_min(a.begin, b.begin), nnk_max(a.end, b.end)};
}

nnk_span nnk_resample_reads(const nnk_resample *resample, int axis, nnk_span out) {
  const nnk_resample_axis *along = &resample->axes[axis];
  return inside(
      along, hull(footprint(resample, along, out.begin), footprint(resample, along, out.end - 1)));
}

int64_t nnk_resample_taps(const nnk_resample *resample, int axis) {
  const nnk_resample_axis *along = &resample->axes[axis];
  return nnk_clamp((int64_t)ceil(2 * radius(resample, along)), 1, along->in_size);
}

// ---- Tables: for rows and then columns, each output's taps, and then each output's weights.

typedef struct axis_table {
  nnk_taps *taps;
  float *weights;
  int64_t weight_stride;
} axis_table;

static int64_t axis_table_bytes(const nnk_resample *resample, int axis) {
  int64_t each =
      (int64_t)sizeof(nnk_taps) + nnk_resample_taps(resample, axis) * (int64_t)sizeof(float);
  return nnk_saturating_mul(resample->axes[axis].out_size, each);
}

int64_t nnk_resample_table_bytes(const nnk_resample *resample) {
  return nnk_saturating_add(axis_table_bytes(resample, 0), axis_table_bytes(resample, 1));
}

static axis_table find_table(const nnk_resample *resample, const void *tables, int axis) {
  nnk_taps *taps = (nnk_taps *)((char *)tables + (axis ? axis_table_bytes(resample, 0) : 0));
  return (axis_table){taps, (float *)(taps + resample->axes[axis].out_size),
                      nnk_resample_taps(resample, axis)};
}

static double tap_weight(const nnk_resample *resample, const nnk_resample_axis *axis,
                         double position, int64_t tap) {
  if (resample->exclude_outside && (tap < 0 || tap >= axis->in_size)) return 0;
  double d = fabs((double)tap - position) / axis->support, a = resample->cubic_a;
  if (resample->filter == NNK_LINEAR) return fmax(1 - d, 0);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// Taps past an edge repeat it, so their weight goes to the tap on the edge.
static nnk_taps weigh_output(const nnk_resample *resample, int axis, int64_t output,
                             float *weights) {
  const nnk_resample_axis *along = &resample->axes[axis];
  nnk_span all = footprint(resample, along, output), kept = inside(along, all);
  kept.end = nnk_min(kept.end, kept.begin + nnk_resample_taps(resample, axis));
  nnk_taps taps = {(int32_t)kept.begin, (int32_t)nnk_length(kept)};
  double reach = radius(resample, along),
         position = sample_position(resample, along, output, reach);
  weights[0] = 1;
  if (reach == 0) return taps;

  double total = 0, weight = 0;
  for (int64_t tap = all.begin; tap < all.end; tap++)
    total += tap_weight(resample, along, position, tap);
  for (int64_t tap = all.begin; tap < all.end; tap++) {
    if (tap > kept.begin && tap < kept.end) weight = 0;
    weight += tap_weight(resample, along, position, tap);
    weights[nnk_clamp(tap - kept.begin, 0, taps.count - 1)] =
        (float)(total != 0 ? weight / total : weight);
  }
  return taps;
}

void nnk_resample_prepare(const nnk_resample *resample, void *tables) {
  for (int axis = 0; axis < 2; axis++) {
    axis_table table = find_table(resample, tables, axis);
    for (int64_t i = 0; i < resample->axes[axis].out_size; i++)
      table.taps[i] = weigh_output(resample, axis, i, table.weights + i * table.weight_stride);
  }
}

// ---- Running

typedef struct resampler {
  const nnk_row_kernels *kernels;
  const nnk_tile *in, *out;
  axis_table rows, columns;
  int64_t capacity;
  float *line, *spare, *scratch;  // each of `capacity` reals and a vector more
} resampler;

static int64_t line_capacity(const nnk_resample *resample) {
  return nnk_round_up(nnk_max(NNK_LINE_REALS, nnk_resample_taps(resample, 1)), NNK_MAX_LANES);
}

int64_t nnk_resample_workspace_bytes(const nnk_resample *resample) {
  return 3 * (line_capacity(resample) + NNK_MAX_LANES) * (int64_t)sizeof(float);
}

static nnk_span tap_span(nnk_taps taps) {
  return (nnk_span){taps.first, (int64_t)taps.first + taps.count};
}

static nnk_span columns_read(const resampler *r, nnk_span x) {
  return hull(tap_span(r->columns.taps[x.begin]), tap_span(r->columns.taps[x.end - 1]));
}

static nnk_filter_row filter_row(const resampler *r, nnk_span x, int64_t channels, int64_t origin) {
  const axis_table *table = &r->columns;
  return (nnk_filter_row){table->taps + x.begin, table->weights + x.begin * table->weight_stride,
                          nnk_length(x),         channels,
                          table->weight_stride,  origin};
}

// Nearest neighbours in one format are a copy, and a row that repeats is a cheaper one.
static void pick_nearest(const resampler *r) {
  nnk_box box = r->out->box;
  int64_t bytes = nnk_length(box.c) * (int64_t)nnk_dtype_size(r->out->format.dtype);
  nnk_filter_row row = filter_row(r, box.x, 0, r->in->box.x.begin);
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    void *to = nnk_tile_at(r->out, y, box.x.begin, box.c.begin);
    int64_t source = r->rows.taps[y].first;
    if (y > box.y.begin && source == r->rows.taps[y - 1].first && r->out->pixel_stride == bytes)
      memmove(to, nnk_tile_at(r->out, y - 1, box.x.begin, box.c.begin),
              (size_t)(row.outputs * bytes));
    else
      r->kernels->pick(to, r->out->pixel_stride,
                       nnk_tile_at(r->in, source, row.origin, box.c.begin), r->in->pixel_stride,
                       &row, bytes);
  }
}

static void filter_down(const resampler *r, int64_t y, nnk_span columns, nnk_span c) {
  nnk_taps taps = r->rows.taps[y];
  const float *weights = r->rows.weights + y * r->rows.weight_stride;
  int64_t count = nnk_length(columns) * nnk_length(c);
  nnk_pixels pixels = nnk_tile_pixels(r->in, taps.first, columns, c);
  const float *first = nnk_read_pixels(r->kernels, &pixels, r->line, r->scratch);
  if (taps.count == 1) r->kernels->blend(r->line, first, weights[0], NULL, 0, count);
  for (int64_t tap = 1; tap < taps.count; tap++) {
    pixels = nnk_tile_pixels(r->in, taps.first + tap, columns, c);
    const float *next = nnk_read_pixels(r->kernels, &pixels, r->spare, r->scratch);
    r->kernels->blend(r->line, tap == 1 ? first : r->line, tap == 1 ? weights[0] : 1, next,
                      weights[tap], count);
  }
  memset(r->line + count, 0, NNK_MAX_LANES * sizeof *r->line);
}

static void filter_outputs(const resampler *r, int64_t y, nnk_span x, nnk_span c) {
  nnk_span columns = columns_read(r, x);
  filter_down(r, y, columns, c);
  nnk_filter_row row = filter_row(r, x, nnk_length(c), columns.begin);
  nnk_pixels pixels = nnk_tile_pixels(r->out, y, x, c);
  bool direct = pixels.format.dtype == NNK_F32 && row.channels % r->kernels->lanes == 0 &&
                pixels.stride == row.channels * (ptrdiff_t)sizeof(float);
  r->kernels->filter(direct ? (float *)pixels.data : r->spare, r->line, &row);
  if (!direct) nnk_write_pixels(r->kernels, &pixels, r->spare, r->scratch);
}

static void filter_box(const resampler *r) {
  nnk_box box = r->out->box;
  int64_t channels = nnk_min(nnk_length(box.c), r->capacity / r->columns.weight_stride);
  int64_t pixels = r->capacity / channels;
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    for (nnk_span x = {box.x.begin, 0}; x.begin < box.x.end; x.begin = x.end) {
      x.end = nnk_min(x.begin + pixels, box.x.end);
      while (nnk_length(columns_read(r, x)) > pixels) x.end -= nnk_length(x) / 2;
      for (int64_t c = box.c.begin; c < box.c.end; c += channels)
        filter_outputs(r, y, x, (nnk_span){c, nnk_min(c + channels, box.c.end)});
    }
  }
}

void nnk_resample_run(const nnk_resample *resample, const void *tables, nnk_isa isa,
                      const nnk_tile *in, const nnk_tile *out, void *workspace) {
  resampler r = {nnk_rows_for(isa),
                 in,
                 out,
                 find_table(resample, tables, 0),
                 find_table(resample, tables, 1),
                 line_capacity(resample),
                 workspace};
  r.spare = r.line + r.capacity + NNK_MAX_LANES;
  r.scratch = r.spare + r.capacity + NNK_MAX_LANES;
  if (resample->filter == NNK_NEAREST && nnk_same_format(in->format, out->format))
    pick_nearest(&r);
  else
    filter_box(&r);
}
