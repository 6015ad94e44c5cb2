// An error e in the weights of one output channel adds e'Ce to the variance of its result, where C
// is the covariance of the input patches. With C = LL' that is the squared length of L'e, whose
// entry k depends only on the errors from k on. So the weights are rounded last to first, each
// aimed where it cancels its entry: Babai's nearest plane, which GPTQ also is. The bias then takes
// up the error in the mean.
#include "quant/round/weights.h"

#include <math.h>
#include <string.h>

#include "quant/grid.h"

enum { CHUNK = 16 };  // loops of this fixed length are vectorised

// The ends of one channel's spanning steps, and the weights that must stay on them (-1 for zero).
typedef struct span {
  float low, high;
  int64_t low_at, high_at;
} span;

typedef struct rounding {
  nnk_weight_layout layout;
  int64_t count;
  float most;  // steps on each side of zero
  const float *exact;
  float *values, *bias, *scales;
  span *spans;  // NULL for symmetric steps
} rounding;

static float step_for(const rounding *r, int64_t output, int64_t at, float steps) {
  if (!r->spans) return nnk_nearest_within(steps, -r->most, r->most);
  const span *s = &r->spans[output];
  if (at == s->low_at) return s->low;
  return at == s->high_at ? s->high : nnk_nearest_within(steps, s->low, s->high);
}

static void choose_spans(const rounding *r) {
  for (int64_t o = 0; o < r->layout.outputs; o++) r->spans[o] = (span){0, 0, -1, -1};
  for (int64_t i = 0; i < r->count; i++) {
    span *s = &r->spans[i / r->layout.output_stride % r->layout.outputs];
    if (r->exact[i] < s->low) *s = (span){r->exact[i], s->high, i, s->high_at};
    if (r->exact[i] > s->high) *s = (span){s->low, r->exact[i], s->low_at, i};
  }
  for (int64_t o = 0; o < r->layout.outputs; o++) {
    span *s = &r->spans[o];
    if (s->high - s->low < 1e-9F) *s = (span){0, UINT8_MAX, -1, -1};  // its weights all become 0
    r->scales[o] = nnk_usable_scale(((double)s->high - s->low) / UINT8_MAX);
    s->low = roundf(s->low / r->scales[o]);
    s->high = s->low + UINT8_MAX;
  }
}

// The weights are runs of `output_stride` values, which belong to the output channels in turn.
static void choose_scales(const rounding *r, const float *bias, double input_step) {
  int64_t run = r->layout.output_stride;
  for (int64_t start = 0; start < r->count; start += run * r->layout.outputs) {
    for (int64_t o = 0; o < r->layout.outputs; o++) {
      const float *exact = r->exact + start + o * run;
      float reach = r->scales[o];
      for (int64_t i = 0; i < run; i++) reach = fabsf(exact[i]) > reach ? fabsf(exact[i]) : reach;
      r->scales[o] = reach;
    }
  }
  // The bias is counted in steps of input times weight, and must fit 32 bits even if one of them
  // is later widened to 16.
  double most_bias = r->most > INT8_MAX ? 0x1p30 : 0x1p22;
  for (int64_t o = 0; o < r->layout.outputs; o++) {
    double least = bias ? fabsf(bias[o]) / (input_step * most_bias) : 0;
    double scale = fmax((double)r->scales[o] / r->most, least);
    r->scales[o] = scale > 0 ? nnk_usable_scale(scale) : 1;
  }
}

static void round_to_nearest(const rounding *r) {
  int64_t run = r->layout.output_stride;
  for (int64_t start = 0; start < r->count; start += run * r->layout.outputs) {
    for (int64_t o = 0; o < r->layout.outputs; o++) {
      float scale = r->scales[o];
      for (int64_t i = start + o * run; i < start + (o + 1) * run; i++) {
        r->values[i] = step_for(r, o, i, r->exact[i] / scale) * scale;
      }
    }
  }
}

// One block's factor L, row by row. Rows are padded with zeros to whole chunks.
typedef struct factor {
  int64_t first, size, stride;
  double *rows;
  float *narrow_rows, *carried;
} factor;

static double dot(const double *a, const double *b, int64_t count) {
  double sums[4] = {0};
  for (int64_t i = 0; i < count; i += 4) {
    for (int lane = 0; lane < 4; lane++) sums[lane] += a[i + lane] * b[i + lane];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Cholesky's method. Correlations measured on few patches are mostly chance, so the diagonal gains
// weight as the patches get fewer; `noise` is the variance that rounding adds to each input.
static bool factorise(const nnk_covariance *covariance, double noise, const factor *f) {
  double distrust = 0.003 + 0.1 * pow((double)f->size / (double)covariance->patches, 2);
  double trace = 0;
  for (int64_t i = 0; i < f->size; i++) trace += nnk_covariance_at(covariance, f->first, i, i);
  double damping = noise + 0.1 * distrust * trace / (double)f->size;
  memset(f->rows, 0, (size_t)(f->size * f->stride) * sizeof *f->rows);
  for (int64_t i = 0; i < f->size; i++) {
    double *row = f->rows + i * f->stride;
    for (int64_t j = 0; j < i; j++) {
      const double *above = f->rows + j * f->stride;
      row[j] = (nnk_covariance_at(covariance, f->first, i, j) - dot(row, above, j)) / above[j];
    }
    double variance = nnk_covariance_at(covariance, f->first, i, i) * (1 + distrust) + damping;
    row[i] = sqrt(variance - dot(row, row, i));
    if (!(row[i] > 1e-18 && row[i] < 1e18)) return false;
    for (int64_t j = 0; j < f->stride; j++) f->narrow_rows[i * f->stride + j] = (float)row[j];
  }
  return true;
}

static void add_multiple(float *restrict to, const float *restrict from, float times,
                         int64_t count) {
  for (int64_t i = 0; i < count; i += CHUNK) {
#pragma GCC unroll 4
    for (int lane = 0; lane < CHUNK; lane++) to[i + lane] += from[i + lane] * times;
  }
}

static void round_block(const rounding *r, const factor *f, int64_t output, int64_t first_column) {
  float scale = r->scales[output];
  memset(f->carried, 0, (size_t)f->stride * sizeof *f->carried);
  for (int64_t k = f->size - 1; k >= 0; k--) {
    const float *row = f->narrow_rows + k * f->stride;
    int64_t at = output * r->layout.output_stride + (first_column + k) * r->layout.column_stride;
    float exact = r->exact[at] / scale;
    float steps = step_for(r, output, at, exact - f->carried[k] / row[k]);
    r->values[at] = steps * scale;
    add_multiple(f->carried, row, steps - exact, k);
  }
}

// A block that cannot be factorised keeps its nearest steps.
static void round_blocks(const rounding *r, const nnk_covariance *covariance, double noise,
                         factor *f) {
  int64_t width = covariance->group_columns, outputs = r->layout.outputs / r->layout.groups;
  for (int64_t group = 0; group < r->layout.groups; group++) {
    for (int64_t k = 0; k < width; k += covariance->block) {
      f->first = group * width + k;
      f->size = nnk_min(covariance->block, width - k);
      if (!factorise(covariance, noise, f)) continue;
      for (int64_t o = 0; o < outputs; o++) round_block(r, f, group * outputs + o, k);
    }
  }
}

static void correct_bias(const rounding *r, const nnk_covariance *covariance, const float *bias) {
  for (int64_t o = 0; o < r->layout.outputs; o++) {
    int64_t first = nnk_first_input(&r->layout, o) * r->layout.taps;
    double error = 0;
    for (int64_t k = 0; k < covariance->group_columns; k++) {
      int64_t at = o * r->layout.output_stride + k * r->layout.column_stride;
      error += (r->values[at] - r->exact[at]) * nnk_column_mean(covariance, first + k);
    }
    r->bias[o] = isfinite(error) ? (float)(bias[o] - error) : bias[o];
  }
}

static nnk_status compensate(const rounding *r, const nnk_covariance *covariance, double input_step,
                             nnk_allocator allocator, nnk_diag *diag) {
  nnk_arena scratch = nnk_arena_make(allocator);
  factor f = {.stride = nnk_round_up(covariance->block, CHUNK)};
  f.rows = NNK_NEW(&scratch, double, f.stride *f.stride);
  f.narrow_rows = NNK_NEW(&scratch, float, f.stride *f.stride);
  f.carried = NNK_NEW(&scratch, float, f.stride);
  bool room = f.rows && f.narrow_rows && f.carried;
  if (room) round_blocks(r, covariance, input_step * input_step / 12, &f);
  nnk_arena_release(&scratch);
  return room ? NNK_OK : nnk_out_of_memory(diag);
}

nnk_status nnk_round_weights(const nnk_node *layer, const nnk_weights *exact, int bits,
                             double input_step, const nnk_covariance *covariance, nnk_arena *arena,
                             nnk_weights *rounded, nnk_diag *diag) {
  rounding r = {.layout = nnk_weight_layout_of(layer),
                .count = nnk_shape_elements(&layer->inputs[1]->shape),
                .most = bits == 8 ? INT8_MAX : INT16_MAX,
                .exact = exact->values};
  r.values = nnk_arena_raw(arena, (size_t)r.count * sizeof(float));
  r.scales = NNK_NEW(arena, float, r.layout.outputs);
  r.bias = NNK_NEW(arena, float, r.layout.outputs);
  if (!r.values || !r.scales || !r.bias) return nnk_out_of_memory(diag);
  if (bits == NNK_SPANNING_BITS) {
    r.spans = NNK_NEW(arena, span, r.layout.outputs);
    if (!r.spans) return nnk_out_of_memory(diag);
    choose_spans(&r);
  } else {
    choose_scales(&r, exact->bias, input_step);
  }
  round_to_nearest(&r);
  *rounded = (nnk_weights){r.values, exact->bias, {bits, r.layout.weight_axis, r.scales}};
  if (r.spans) rounded->grid.bits = 16;  // which holds from -255 to 255
  if (!covariance || covariance->patches == 0) return NNK_OK;
  NNK_TRY(compensate(&r, covariance, input_step, arena->allocator, diag));
  correct_bias(&r, covariance, exact->bias);
  rounded->bias = r.bias;
  return NNK_OK;
}
