// Random poolings against a loop over every tap.
#include "kernels/pool.h"
#include "tiles.h"

static bool holds(nnk_span span, int64_t i) { return span.begin <= i && i < span.end; }

static double to_significant_bits(double value, int64_t bits) {
  int exponent = 0;
  double fraction = frexp(value, &exponent);
  return ldexp(nearbyint(ldexp(fraction, (int)bits)), exponent - (int)bits);
}

static float plain_pool(const nnk_pool *pool, const nnk_tile *in, int64_t y, int64_t x, int64_t c) {
  const nnk_window *w = &pool->window;
  double sum = 0, count = 0;
  double max = in->format.dtype == NNK_F32 ? -INFINITY : (double)least_of(in->format.dtype);
  for (int64_t ky = 0; ky < w->kernel[0]; ky++) {
    for (int64_t kx = 0; kx < w->kernel[1]; kx++) {
      int64_t iy = y * w->stride[0] - w->pad_begin[0] + ky * w->dilation[0];
      int64_t ix = x * w->stride[1] - w->pad_begin[1] + kx * w->dilation[1];
      count += holds((nnk_span){pool->counted_begin[0], pool->counted_end[0]}, iy) &&
               holds((nnk_span){pool->counted_begin[1], pool->counted_end[1]}, ix);
      if (!holds(in->box.y, iy) || !holds(in->box.x, ix)) continue;
      double value = stored_at(in, iy, ix, c);
      sum += value - in->format.zero_point;
      if (pool->sum_bits) sum = to_significant_bits(sum, pool->sum_bits);
      if (value > max || isnan(value)) max = value;
    }
  }
  if (pool->kind == NNK_POOL_MAX) return to_real(max, in->format);
  return (float)sum * (in->format.scale / (pool->kind == NNK_POOL_SUM ? 1 : (float)fmax(count, 1)));
}

static nnk_pool random_pool(int64_t largest_kernel) {
  nnk_pool pool = {draw(NNK_POOL_MAX, NNK_POOL_SUM)};
  for (int axis = 0; axis < 2; axis++) {
    pool.window.kernel[axis] = draw(1, largest_kernel);
    pool.window.stride[axis] = ONE_OF(1, 1, 2, 2, 3, 40);
    pool.window.dilation[axis] = ONE_OF(1, 1, 1, 1, 2, 35);
    pool.window.pad_begin[axis] = draw(-1, 4);
    pool.counted_begin[axis] = draw(-4, 2);
    pool.counted_end[axis] = draw(3, 90);
    pool.piece[axis] = ONE_OF(2, 16, INT64_MAX, INT64_MAX);
  }
  return pool;
}

// Few bits at many sizes make ties, and sums that only a float would take for ties. A double holds
// every such sum exactly.
static void fill_for_rounding(const owned_tile *in) {
  float *values = (float *)in->memory;
  int64_t count = (int64_t)in->bytes / 4;
  for (int64_t i = 0; i < count; i++)
    values[i] = ldexpf((float)draw(-2047, 2047), (int)draw(-24, 4));
  values[draw(0, count - 1)] = (const float[]){NAN, INFINITY, -INFINITY, -0.0F}[draw(0, 3)];
}

static void check_random_pool(int trial, bool rounds, void *workspace) {
  bool large = trial % 16 == 0;
  nnk_pool pool = random_pool(large ? 80 : 4);
  if (rounds) {
    pool.kind = NNK_POOL_SUM;
    pool.sum_bits = ONE_OF(2, 11, 16, 16, 16, 22);
  }
  nnk_span channels = random_span(large ? draw(1, 3) : random_channels());
  int64_t columns = draw(1, large ? 3 : ONE_OF(1, 1, 1500) / nnk_length(channels) + 4);
  nnk_box box = {{draw(0, 1), draw(2, 3)}, random_span(columns), channels};
  nnk_box read = {random_span(draw(0, large ? 80 : 7)),
                  random_span(draw(0, large ? 90 : 2 * columns + 8)), channels};
  owned_tile in = random_tile(read, rounds ? nnk_plain_format(NNK_F32) : random_activation(), 0),
             out = random_tile(box, random_activation(), 0);
  bool real = in.tile.format.dtype == NNK_F32, exact = !real || pool.kind == NNK_POOL_MAX;
  if (rounds) fill_for_rounding(&in);
  if (real && exact) ((float *)in.memory)[draw(0, (int64_t)in.bytes / 4 - 1)] = NAN;
  REQUIRE(nnk_pool_valid(&pool, in.tile.format, out.tile.format), "a valid pool is refused");
  double slack = exact || rounds ? 0 : out.tile.format.dtype == NNK_F32 ? (large ? 2e-4 : 1e-5) : 1;
  FOR_EACH_ISA(isa) {
    nnk_pool_run(&pool, isa, &in.tile, &out.tile, workspace);
    FOR_BOX(box) {
      double got = stored_at(&out.tile, y, x, c),
             want = to_stored(plain_pool(&pool, &in.tile, y, x, c), out.tile.format);
      REQUIRE(same_real(got, want) || fabs(got - want) <= slack, "trial %d on %s: %g, not %g",
              trial, nnk_isa_name(isa), got, want);
    }
    restore_tile(&out);
  }
  release_tile(&in);
  release_tile(&out);
}

// As networks have them: small windows, padded or not, and one format on both sides.
static void check_small_maximum(int trial, void *workspace) {
  nnk_pool pool = random_pool(3);
  pool.kind = NNK_POOL_MAX;
  nnk_box read = {{0, draw(1, 6)}, {0, draw(1, 12)}, random_span(random_channels())}, box = read;
  for (int axis = 0; axis < 2; axis++) {
    pool.window.stride[axis] = draw(1, 3);
    pool.window.dilation[axis] = 1;
    pool.window.pad_begin[axis] = draw(0, pool.window.kernel[axis] - 1);
    nnk_span *outputs = axis ? &box.x : &box.y;
    outputs->end =
        nnk_ceil_div(outputs->end + pool.window.pad_begin[axis], pool.window.stride[axis]);
    outputs->begin = draw(0, outputs->end / 2);
  }
  nnk_format format = random_format(ONE_OF(NNK_F32, NNK_U8));
  owned_tile in = random_tile(read, format, 0), out = random_tile(box, format, 0);
  if (format.dtype == NNK_F32) ((float *)in.memory)[draw(0, (int64_t)in.bytes / 4 - 1)] = NAN;
  FOR_EACH_ISA(isa) {
    nnk_pool_run(&pool, isa, &in.tile, &out.tile, workspace);
    FOR_BOX(box) {
      double got = stored_at(&out.tile, y, x, c),
             want = to_stored(plain_pool(&pool, &in.tile, y, x, c), format);
      REQUIRE(same_real(got, want), "maximum %d on %s: %g, not %g", trial, nnk_isa_name(isa), got,
              want);
    }
    restore_tile(&out);
  }
  release_tile(&in);
  release_tile(&out);
}

static void check_sum_bits_are_refused(void) {
  nnk_format real = nnk_plain_format(NNK_F32);
  nnk_pool pool = random_pool(4);
  pool.kind = NNK_POOL_SUM;
  pool.sum_bits = 23;
  REQUIRE(!nnk_pool_valid(&pool, real, real), "too many bits");
  pool.sum_bits = 1;
  REQUIRE(!nnk_pool_valid(&pool, real, real), "one bit, which is never even");
  pool.sum_bits = -1;
  REQUIRE(!nnk_pool_valid(&pool, real, real), "negative bits");
  pool.sum_bits = 16;
  REQUIRE(!nnk_pool_valid(&pool, nnk_plain_format(NNK_U8), real), "a rounded sum of integers");
  pool.kind = NNK_POOL_MAX;
  REQUIRE(!nnk_pool_valid(&pool, real, real), "a rounded maximum");
}

int main(void) {
  void *workspace = allocate(nnk_pool_workspace_bytes());
  for (int trial = 0; trial < 1000; trial++) check_random_pool(trial, false, workspace);
  for (int trial = 0; trial < 400; trial++) check_random_pool(trial, true, workspace);
  for (int trial = 0; trial < 300; trial++) check_small_maximum(trial, workspace);
  check_sum_bits_are_refused();
  free(workspace);
  return 0;
}
