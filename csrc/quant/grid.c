#include "quant/grid.h"

#include <math.h>

#include "quant/score.h"

enum { NARROW_STEPS = 255, WIDE_STEPS = 32767 };

nnk_range nnk_range_union(nnk_range a, nnk_range b) {
  return (nnk_range){fmin(a.low, b.low), fmax(a.high, b.high)};
}

nnk_range nnk_range_symmetric(nnk_range range) {
  double reach = fmax(-range.low, range.high);
  return (nnk_range){-reach * 128 / 127, reach};
}

float nnk_usable_scale(double scale) { return (float)fmin(fmax(scale, 1e-30), 1e33); }

nnk_format nnk_grid_over(nnk_range range, int bits) {
  range = nnk_range_union(range, (nnk_range){0, 0});
  if (nnk_width(range) == 0) range.high = 1;
  if (bits == 16) {
    return (nnk_format){NNK_I16, 0, nnk_usable_scale(fmax(-range.low, range.high) / WIDE_STEPS)};
  }
  if (bits != 8) return (nnk_format){NNK_NO_DTYPE};
  float scale = nnk_usable_scale(nnk_width(range) / NARROW_STEPS);
  return (nnk_format){NNK_U8, (int32_t)fmin(round(-range.low / scale), NARROW_STEPS), scale};
}

nnk_range nnk_grid_range(nnk_format grid) {
  int least = grid.dtype == NNK_U8 ? 0 : -WIDE_STEPS;
  int most = grid.dtype == NNK_U8 ? NARROW_STEPS : WIDE_STEPS;
  return (nnk_range){(double)(least - grid.zero_point) * grid.scale,
                     (double)(most - grid.zero_point) * grid.scale};
}

int nnk_grid_bits(nnk_format grid) {
  if (grid.dtype == NNK_NO_DTYPE) return 32;
  return grid.dtype == NNK_U8 ? 8 : 16;
}

static bool is_multiple(double value, double spacing) {
  double steps = value / spacing;
  return fabs(steps - round(steps)) < 2e-3;
}

double nnk_common_spacing(const float *values, int64_t count, double spacing) {
  enum { LOOKS = 1021 };
  int64_t stride = nnk_even_stride(count, LOOKS);
  double reach = isinf(spacing) ? 0 : spacing;
  for (int64_t i = 0; isinf(spacing) && i < count; i += stride) {
    reach = fmax(reach, fabsf(values[i]));
  }
  if (reach == 0) return spacing;
  for (int parts = 1; parts <= NARROW_STEPS; parts++) {
    int64_t i = 0;
    while (i < count && is_multiple(values[i], reach / parts)) i += stride;
    if (i >= count) return reach / parts;
  }
  return 0;
}

nnk_format nnk_grid_through(nnk_range range, double spacing) {
  if (spacing == 0 || isinf(spacing)) return (nnk_format){NNK_NO_DTYPE};
  double below = round(-range.low / spacing), levels = below + round(range.high / spacing);
  if (!(levels >= 1 && levels <= NARROW_STEPS)) return (nnk_format){NNK_NO_DTYPE};
  // Many levels leave no doubt about the spacing, and the spare steps become headroom. A few may
  // be a coincidence, so then the spare steps go between them.
  double parts = levels >= 32 ? 1 : floor(NARROW_STEPS / levels);
  double spare = NARROW_STEPS - levels * parts;
  double zero_point = below * parts + floor(spare * below / levels);
  return (nnk_format){NNK_U8, (int32_t)zero_point, nnk_usable_scale(spacing / parts)};
}
