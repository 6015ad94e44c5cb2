// From ranges of real values to grids, and back.
#pragma once

#include "kernels/tile.h"

typedef struct nnk_range {
  double low, high;
} nnk_range;

static inline double nnk_width(nnk_range range) { return range.high - range.low; }

// The nearest whole number, ties to even, from `least` to `most`, which are small. NaN gives
// `least`.
static inline float nnk_nearest_within(float value, float least, float most) {
  const float shifter = 12582912.0F;  // 1.5 * 2^23, where floats are whole numbers
  value = value > least ? value : least;
  value = value < most ? value : most;
  return (value + shifter) - shifter;
}

nnk_range nnk_range_union(nnk_range a, nnk_range b);
nnk_range nnk_range_symmetric(nnk_range range);

// The nearest scale that is positive and normal, with room to multiply it by any stored value.
float nnk_usable_scale(double scale);

// A grid of 8 or 16 bits that covers `range` and has zero on it; 16-bit grids are symmetric. Any
// other number of bits gives no grid. It undoes nnk_grid_range exactly.
nnk_format nnk_grid_over(nnk_range range, int bits);
nnk_range nnk_grid_range(nnk_format grid);
int nnk_grid_bits(nnk_format grid);  // 8, 16, or 32 for none

// Pictures come from 8-bit pixels, so an input often takes few, evenly spaced values. This returns
// the widest spacing that `values` are all multiples of, and that divides `spacing` unless that is
// infinite. It returns 0 if the largest is more than 255 spacings from zero.
double nnk_common_spacing(const float *values, int64_t count, double spacing);
// An 8-bit grid that holds every multiple of `spacing` in `range` exactly, or no grid.
nnk_format nnk_grid_through(nnk_range range, double spacing);
