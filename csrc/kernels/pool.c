// Pooling is separable: a piece of the window is folded down the rows into a line of reals, and
// then across. Integers are pooled as floats, in pieces small enough for their sums to be exact.
#include "kernels/pool.h"

#include <math.h>

#include "base/limits.h"
#include "kernels/rows/rows.h"

enum {
  MAX_PIECE_TAPS = 256,  // so that a sum of 16-bit differences stays within 2^24
  MAX_PIECE_SPAN = 64,   // input columns
};

typedef struct buffers {
  float line[NNK_LINE_REALS + NNK_MAX_LANES], results[NNK_LINE_REALS + NNK_MAX_LANES];
  float row[NNK_LINE_REALS], scratch[NNK_LINE_REALS];
  double totals[NNK_LINE_REALS];
} buffers;

typedef struct pooler {
  const nnk_pool *pool;
  const nnk_row_kernels *kernels;
  const nnk_tile *in;
  buffers *work;
  nnk_fold fold;
  float identity;
  int64_t piece[2];
  int64_t y;  // the outputs being computed
  nnk_span x, c;
} pooler;

bool nnk_pool_valid(const nnk_pool *pool, nnk_format in, nnk_format out) {
  const int64_t far = 4 * (int64_t)NNK_MAX_DIM;
  for (int axis = 0; axis < 2; axis++) {
    int64_t begin = pool->counted_begin[axis], end = pool->counted_end[axis];
    if (pool->piece[axis] < 1 || nnk_min(begin, end) < -far || nnk_max(begin, end) > far)
      return false;
  }
  if (pool->sum_bits < 0 || pool->sum_bits == 1 || pool->sum_bits > NNK_MAX_SUM_BITS) return false;
  if (pool->sum_bits && (pool->kind != NNK_POOL_SUM || in.dtype != NNK_F32)) return false;
  return pool->kind >= NNK_POOL_MAX && pool->kind <= NNK_POOL_SUM &&
         nnk_window_valid(&pool->window) && nnk_is_activation(in.dtype) &&
         nnk_is_activation(out.dtype);
}

size_t nnk_pool_workspace_bytes(void) { return sizeof(buffers); }

static int64_t tap_position(const nnk_window *window, int axis, int64_t output, int64_t tap) {
  return output * window->stride[axis] - window->pad_begin[axis] + tap * window->dilation[axis];
}

// The taps that may fall within `range` for some of `outputs`; exactly those, for one output.
static nnk_span taps_within(const nnk_window *window, int axis, nnk_span outputs, nnk_span range) {
  int64_t before = range.begin - tap_position(window, axis, outputs.end - 1, 0);
  int64_t room = range.end - tap_position(window, axis, outputs.begin, 0);
  if (window->dilation[axis] > 1) {
    before = nnk_ceil_div(before, window->dilation[axis]);
    room = nnk_ceil_div(room, window->dilation[axis]);
  }
  int64_t first = nnk_clamp(before, 0, window->kernel[axis]);
  return (nnk_span){first, nnk_clamp(room, first, window->kernel[axis])};
}

static void fill(const pooler *p, float *to, int64_t count) {
  for (int64_t i = 0; i < count; i++) to[i] = p->identity;
}

static void fold_down(const pooler *p, float *to, nnk_span ky, nnk_span columns) {
  int64_t count = nnk_length(columns) * nnk_length(p->c);
  const float *so_far = NULL;
  for (int64_t tap = ky.begin; tap < ky.end; tap++) {
    nnk_pixels pixels =
        nnk_tile_pixels(p->in, tap_position(&p->pool->window, 0, p->y, tap), columns, p->c);
    pixels.format.scale = 1;
    const float *row =
        nnk_read_pixels(p->kernels, &pixels, so_far ? p->work->row : to, p->work->scratch);
    if (so_far) p->kernels->combine(to, so_far, row, p->fold, count);
    so_far = so_far ? to : row;
  }
  if (so_far != to) p->kernels->combine(to, so_far, NULL, p->fold, count);
}

static void pool_piece(const pooler *p, nnk_span ky, nnk_span kx) {
  const nnk_window *window = &p->pool->window;
  int64_t channels = nnk_length(p->c);
  int64_t begin = tap_position(window, 1, p->x.begin, kx.begin);
  int64_t end = tap_position(window, 1, p->x.end - 1, kx.end - 1) + 1;
  nnk_span inside = {nnk_clamp(p->in->box.x.begin, begin, end),
                     nnk_clamp(p->in->box.x.end, begin, end)};
  float *line = p->work->line;
  fill(p, line, (inside.begin - begin) * channels);
  if (nnk_length(inside) > 0) fold_down(p, line + (inside.begin - begin) * channels, ky, inside);
  fill(p, line + (inside.end - begin) * channels, (end - inside.end) * channels);
  memset(line + (end - begin) * channels, 0, NNK_MAX_LANES * sizeof *line);

  nnk_slide slide = {p->fold,        nnk_length(p->x),
                     channels,       window->stride[1] * channels,
                     nnk_length(kx), window->dilation[1] * channels};
  if (window->stride[1] == 1) {
    slide.width *= slide.outputs;
    slide.outputs = 1;
  }
  p->kernels->slide(p->work->results, line, &slide);
}

// Pieces start at multiples of their size, so that the order of a sum does not depend on the boxes.
static nnk_span piece_from(int64_t tap, int64_t size, int64_t end) {
  return (nnk_span){tap, nnk_min(tap - tap % size + size, end)};
}

static void pool_in_pieces(const pooler *p, nnk_span ky, nnk_span kx) {
  int64_t count = nnk_length(p->x) * nnk_length(p->c);
  float *results = p->work->results;
  double *totals = p->work->totals;
  for (int64_t i = 0; i < count; i++) totals[i] = p->identity;
  for (nnk_span down = {0, ky.begin}; down.end < ky.end;) {
    down = piece_from(down.end, p->piece[0], ky.end);
    for (nnk_span across = {0, kx.begin}; across.end < kx.end;) {
      across = piece_from(across.end, p->piece[1], kx.end);
      pool_piece(p, down, across);
      for (int64_t i = 0; i < count; i++) {
        if (p->fold == NNK_FOLD_SUM)
          totals[i] += results[i];
        else if (results[i] > totals[i] || isnan(results[i]))
          totals[i] = results[i];
      }
    }
  }
  for (int64_t i = 0; i < count; i++) results[i] = (float)totals[i];
}

// The outputs, of those being computed, for which a column of the window is not padding.
static nnk_span outputs_reading(const pooler *p, int64_t kx) {
  const nnk_window *window = &p->pool->window;
  int64_t origin = tap_position(window, 1, 0, kx);
  return (nnk_span){
      nnk_max(nnk_ceil_div(p->in->box.x.begin - origin, window->stride[1]), p->x.begin),
      nnk_min(nnk_ceil_div(p->in->box.x.end - origin, window->stride[1]), p->x.end)};
}

// A sum that rounds as it goes is not separable, so each tap is added to all the outputs in turn.
static void sum_tap_by_tap(const pooler *p, nnk_span ky, nnk_span kx) {
  const nnk_window *window = &p->pool->window;
  int64_t channels = nnk_length(p->c);
  fill(p, p->work->results, nnk_length(p->x) * channels);
  for (int64_t down = ky.begin; down < ky.end; down++) {
    int64_t y = tap_position(window, 0, p->y, down);
    for (int64_t across = kx.begin; across < kx.end; across++) {
      nnk_span outputs = outputs_reading(p, across);
      if (nnk_length(outputs) <= 0) continue;
      int64_t x = tap_position(window, 1, outputs.begin, across);
      nnk_pixels pixels = {nnk_tile_at(p->in, y, x, p->c.begin),
                           p->in->pixel_stride * window->stride[1], nnk_length(outputs), channels,
                           p->in->format};
      const float *taps = nnk_read_pixels(p->kernels, &pixels, p->work->row, p->work->scratch);
      float *sums = p->work->results + (outputs.begin - p->x.begin) * channels;
      p->kernels->add_rounded(sums, taps, (int)p->pool->sum_bits, pixels.count * channels);
    }
  }
}

static int64_t counted_taps(const nnk_pool *pool, int axis, int64_t output) {
  nnk_span counted = {pool->counted_begin[axis], pool->counted_end[axis]};
  return nnk_length(taps_within(&pool->window, axis, (nnk_span){output, output + 1}, counted));
}

// Whole windows go on until one reaches the end of the counted columns.
static int64_t end_of_same_count(const nnk_pool *pool, int64_t x, int64_t count) {
  const nnk_window *window = &pool->window;
  if (count < window->kernel[1]) return x + 1;
  return nnk_ceil_div(pool->counted_end[1] - tap_position(window, 1, 0, count - 1),
                      window->stride[1]);
}

// Takes neighbours that have the same divisor together.
static void scale_results(const pooler *p) {
  bool average = p->pool->kind == NNK_POOL_AVERAGE;
  int64_t rows = average ? counted_taps(p->pool, 0, p->y) : 1, channels = nnk_length(p->c);
  for (int64_t x = p->x.begin, end = 0; x < p->x.end; x = end) {
    int64_t columns = average ? counted_taps(p->pool, 1, x) : 1;
    end = average ? nnk_min(end_of_same_count(p->pool, x, columns), p->x.end) : p->x.end;
    float scale = p->in->format.scale / (float)nnk_max(rows * columns, 1);
    float *results = p->work->results + (x - p->x.begin) * channels;
    if (scale != 1) p->kernels->blend(results, results, scale, NULL, 0, (end - x) * channels);
  }
}

static void pool_outputs(const pooler *p, const nnk_tile *out) {
  const nnk_window *window = &p->pool->window;
  nnk_span ky = taps_within(window, 0, (nnk_span){p->y, p->y + 1}, p->in->box.y);
  nnk_span kx = taps_within(window, 1, p->x, p->in->box.x);
  bool one_piece = window->kernel[0] <= p->piece[0] && window->kernel[1] <= p->piece[1];
  if (p->pool->sum_bits)
    sum_tap_by_tap(p, ky, kx);
  else if (one_piece && nnk_length(ky) > 0 && nnk_length(kx) > 0)
    pool_piece(p, ky, kx);
  else
    pool_in_pieces(p, ky, kx);
  scale_results(p);
  nnk_pixels pixels = nnk_tile_pixels(out, p->y, p->x, p->c);
  nnk_write_pixels(p->kernels, &pixels, p->work->results, p->work->scratch);
}

static float least_value(nnk_format format) {
  if (format.dtype == NNK_F32) return -INFINITY;
  return (float)((format.dtype == NNK_I16 ? INT16_MIN : 0) - format.zero_point);
}

// ---- Small maxima need no line of reals

static bool reads_input(const nnk_window *window, int axis, nnk_span outputs, nnk_span inputs) {
  return nnk_length(inputs) > 0 && tap_position(window, axis, outputs.end - 1, 0) < inputs.end &&
         tap_position(window, axis, outputs.begin, window->kernel[axis] - 1) >= inputs.begin;
}

static bool suits_maxima(const pooler *p, const nnk_tile *out) {
  const nnk_window *window = &p->pool->window;
  int64_t bytes = nnk_length(out->box.c) * out->channel_stride;
  // Floats need no converting, so a line pays where three windows share each column.
  if (out->format.dtype == NNK_F32 && window->kernel[1] >= 3 * window->stride[1]) return false;
  return p->kernels->maxima && p->fold == NNK_FOLD_MAX && out->format.dtype != NNK_I16 &&
         nnk_same_format(p->in->format, out->format) && bytes >= 4 * (int64_t)p->kernels->lanes &&
         nnk_max(window->kernel[0], window->kernel[1]) <= NNK_MOST_MAXIMA_SIDE &&
         window->dilation[0] * window->dilation[1] == 1 &&
         reads_input(window, 0, out->box.y, p->in->box.y) &&
         reads_input(window, 1, out->box.x, p->in->box.x);
}

// A tap that is past the window, or is padding, stands for the nearest that is neither.
static int64_t nearest_tap(const nnk_window *window, int axis, int64_t output, int64_t tap,
                           nnk_span inputs) {
  int64_t position = tap_position(window, axis, output, nnk_min(tap, window->kernel[axis] - 1));
  return nnk_clamp(position, inputs.begin, inputs.end - 1);
}

static void take_maxima(const pooler *p, const nnk_tile *out) {
  const nnk_window *window = &p->pool->window;
  const nnk_tile *in = p->in;
  nnk_maxima row = {.from_stride = window->stride[1] * in->pixel_stride,
                    .to_stride = out->pixel_stride,
                    .bytes = nnk_length(out->box.c) * out->channel_stride,
                    .side = nnk_max(window->kernel[0], window->kernel[1]) > 2 ? 3 : 2,
                    .reals = in->format.dtype == NNK_F32};
  int64_t end_of_whole = nnk_ceil_div(
      in->box.x.end - tap_position(window, 1, 0, window->kernel[1] - 1), window->stride[1]);
  for (int64_t y = out->box.y.begin; y < out->box.y.end; y++) {
    for (int i = 0; i < row.side; i++)
      row.rows[i] = nnk_tile_at(in, nearest_tap(window, 0, y, i, in->box.y), in->box.x.begin,
                                out->box.c.begin);
    for (int64_t x = out->box.x.begin; x < out->box.x.end; x += row.pixels) {
      bool is_whole = tap_position(window, 1, x, 0) >= in->box.x.begin && x < end_of_whole;
      row.pixels = is_whole ? nnk_min(end_of_whole, out->box.x.end) - x : 1;
      for (int i = 0; i < row.side; i++)
        row.columns[i] =
            (nearest_tap(window, 1, x, i, in->box.x) - in->box.x.begin) * in->pixel_stride;
      row.to = nnk_tile_at(out, y, x, out->box.c.begin);
      p->kernels->maxima(&row);
    }
  }
}

void nnk_pool_run(const nnk_pool *pool, nnk_isa isa, const nnk_tile *in, const nnk_tile *out,
                  void *workspace) {
  const nnk_window *window = &pool->window;
  pooler p = {pool, nnk_rows_for(isa), in, workspace,
              pool->kind == NNK_POOL_MAX ? NNK_FOLD_MAX : NNK_FOLD_SUM};
  if (suits_maxima(&p, out)) {
    take_maxima(&p, out);
    return;
  }
  p.identity = p.fold == NNK_FOLD_MAX ? least_value(in->format) : 0;
  p.piece[1] = nnk_min(nnk_min(pool->piece[1], window->kernel[1]),
                       (MAX_PIECE_SPAN - 1) / window->dilation[1] + 1);
  p.piece[0] = nnk_min(pool->piece[0], MAX_PIECE_TAPS / p.piece[1]);

  int64_t span = (p.piece[1] - 1) * window->dilation[1] + 1;
  // Leave room for enough outputs that the overlap of their windows pays.
  int64_t wanted =
      span + nnk_min(nnk_length(out->box.x) - 1, span) * nnk_min(window->stride[1], span);
  int64_t channels = nnk_min(nnk_length(out->box.c),
                             nnk_max((NNK_LINE_REALS / wanted) & -NNK_MAX_LANES, NNK_MAX_LANES));
  int64_t outputs = (NNK_LINE_REALS / channels - span) / window->stride[1] + 1;
  for (p.y = out->box.y.begin; p.y < out->box.y.end; p.y++) {
    for (p.x.begin = out->box.x.begin; p.x.begin < out->box.x.end; p.x.begin = p.x.end) {
      p.x.end = nnk_min(p.x.begin + outputs, out->box.x.end);
      for (p.c.begin = out->box.c.begin; p.c.begin < out->box.c.end; p.c.begin = p.c.end) {
        p.c.end = nnk_min(p.c.begin + channels, out->box.c.end);
        pool_outputs(&p, out);
      }
    }
  }
}
