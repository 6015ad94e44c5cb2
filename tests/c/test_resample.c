// Random resamplings against the definition in ONNX's Resize, in double.
#include "kernels/resample.h"
#include "tiles.h"

enum { MAX_SIDE = 1400 };

static double keys_cubic(double d, double a) {
  if (d <= 1) return (a + 2) * d * d * d - (a + 3) * d * d + 1;
  return d < 2 ? a * d * d * d - 5 * a * d * d + 8 * a * d - 4 * a : 0;
}

// Sets the weight of every input for one output, and returns the inputs that have any.
static nnk_span plain_weights(const nnk_resample *resample, int axis, int64_t output,
                              double *weights) {
  const nnk_resample_axis *along = &resample->axes[axis];
  double x = ((double)output * along->step + along->start) / along->divisor, total = 0;
  if (resample->position_bits && resample->filter == NNK_LINEAR) {
    int bits = (int)resample->position_bits;
    int64_t fine = (int64_t)floor(ldexp(x, bits + 2) + 0.5);
    x = ldexp((double)nnk_floor_div(fine + 2, 4), -bits);
  }
  int64_t last = along->in_size - 1, reach = (int64_t)(2 * along->support) + 2;
  if (resample->filter == NNK_NEAREST) {
    const double choices[] = {ceil(x - 0.5), floor(x + 0.5), floor(x), ceil(x)};
    int64_t chosen = nnk_clamp((int64_t)choices[resample->tie], 0, last);
    weights[chosen] = 1;
    return (nnk_span){chosen, chosen + 1};
  }
  nnk_span taps = {(int64_t)x - reach, (int64_t)x + reach};
  nnk_span inputs = {nnk_clamp(taps.begin, 0, last), nnk_clamp(taps.end, 1, last + 1)};
  FOR_SPAN(i, inputs) weights[i] = 0;
  FOR_SPAN(i, taps) {
    if (resample->exclude_outside && (i < 0 || i > last)) continue;
    double d = fabs((double)i - x) / along->support;
    double weight =
        resample->filter == NNK_LINEAR ? fmax(1 - d, 0) : keys_cubic(d, resample->cubic_a);
    weights[nnk_clamp(i, 0, last)] += weight;
    total += weight;
  }
  FOR_SPAN(i, inputs) weights[i] /= total;
  return inputs;
}

static nnk_resample_axis random_axis(int64_t largest) {
  int64_t in = draw(1, largest), out = draw(0, 2) ? draw(1, largest) : in * draw(1, 2);
  double n = (double)in, m = (double)out, support = draw(0, 1) ? fmax(n / m, 1) : 1;
  const nnk_resample_axis modes[] = {
      {in, out, 2 * n, n - m, 2 * m, support},                 // half_pixel
      {in, out, n - 1, 0, fmax(m - 1, 1), support},            // align_corners
      {in, out, n, 0, m, support},                             // asymmetric
      {in, out, 1 - n, (n - 1) * (m - 1), fmax(m - 1, 1), 1},  // a mirrored crop
      {in, in, 1, 0, 1, 1},
  };
  return modes[draw(0, NNK_COUNT(modes) - 1)];
}

static nnk_span random_part(int64_t size) {
  int64_t begin = draw(0, 1) ? draw(0, size - 1) : 0;
  return (nnk_span){begin, draw(0, 1) ? draw(begin + 1, size) : size};
}

static void check_pixel(int trial, const nnk_resample *resample, const nnk_tile *in,
                        const nnk_tile *out, int64_t y, int64_t x) {
  static double down[2 * MAX_SIDE], across[2 * MAX_SIDE];
  nnk_span rows = plain_weights(resample, 0, y, down),
           columns = plain_weights(resample, 1, x, across);
  double slack = resample->filter == NNK_NEAREST ? 0 : out->format.dtype == NNK_F32 ? 1e-5 : 1;
  FOR_SPAN(c, out->box.c) {
    double sum = 0;
    FOR_SPAN(iy, rows) FOR_SPAN(ix, columns) {
      double weight = down[iy] * across[ix];
      if (fabs(weight) < 1e-12) continue;
      REQUIRE(iy >= in->box.y.begin && iy < in->box.y.end && ix >= in->box.x.begin &&
                  ix < in->box.x.end,
              "trial %d reads too little", trial);
      sum += weight * real_at(in, iy, ix, c);
    }
    double got = stored_at(out, y, x, c), want = to_stored((float)sum, out->format);
    REQUIRE(fabs(got - want) <= slack, "trial %d: %g, not %g", trial, got, want);
  }
}

static void check_random_resample(int trial) {
  bool wide = trial % 10 == 0;
  nnk_span channels = random_span(wide ? draw(1, 3) : random_channels());
  nnk_resample resample = {draw(NNK_NEAREST, NNK_CUBIC), draw(NNK_PREFER_FLOOR, NNK_CEIL),
                           draw(0, 1), draw(0, 1) ? -0.75 : -0.5};
  resample.axes[0] = random_axis(wide ? 2 : 5);
  resample.axes[1] = random_axis(wide ? MAX_SIDE : 9);
  resample.position_bits = ONE_OF(0, 0, 0, 1, 3, 8, 8);
  REQUIRE(nnk_resample_valid(&resample), "a valid resampling is refused");
  nnk_box box = {random_part(resample.axes[0].out_size), random_part(resample.axes[1].out_size),
                 channels};
  nnk_box read = {nnk_resample_reads(&resample, 0, box.y), nnk_resample_reads(&resample, 1, box.x),
                  channels};
  owned_tile in = random_tile(read, random_activation(), 0);
  owned_tile out = random_tile(box, draw(0, 1) ? in.tile.format : random_activation(), 0);
  void *tables = allocate((size_t)nnk_resample_table_bytes(&resample));
  void *workspace = allocate((size_t)nnk_resample_workspace_bytes(&resample)),
       *scalar = allocate(out.bytes);
  nnk_resample_prepare(&resample, tables);
  FOR_EACH_ISA(isa) {
    nnk_resample_run(&resample, tables, isa, &in.tile, &out.tile, workspace);
    if (isa == NNK_ISA_SCALAR) {
      FOR_SPAN(y, box.y)
      FOR_SPAN(x, box.x) check_pixel(trial, &resample, &in.tile, &out.tile, y, x);
      memcpy(scalar, out.memory, out.bytes);
    }
    REQUIRE(!memcmp(scalar, out.memory, out.bytes), "trial %d: %s differs from scalar", trial,
            nnk_isa_name(isa));
    restore_tile(&out);
  }
  free(tables);
  free(workspace);
  free(scalar);
  release_tile(&in);
  release_tile(&out);
}

static void check_position_bits_are_bounded(void) {
  nnk_resample resample = {NNK_LINEAR, .axes = {random_axis(5), random_axis(5)}};
  for (resample.position_bits = -1; resample.position_bits <= 25; resample.position_bits++) {
    bool allowed = resample.position_bits >= 0 && resample.position_bits <= 24;
    REQUIRE(nnk_resample_valid(&resample) == allowed, "at %d bits", (int)resample.position_bits);
  }
}

int main(void) {
  check_position_bits_are_bounded();
  for (int trial = 0; trial < 900; trial++) check_random_resample(trial);
  return 0;
}
