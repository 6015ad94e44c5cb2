// A patch is the input that a rectangle of outputs reads, copied to the workspace with its padding
// written out, so that microkernels meet neither edges nor the wrap of a ring of rows.
#pragma once

#include "kernels/conv/algorithm.h"

// A patch holds `segments` lines of evenly spaced input positions along each axis: one line that
// all taps share or, where a large dilation would make that longer, one for each tap.
typedef struct nnk_patch_axis {
  int64_t taps, stride, dilation, pad;
  int64_t outputs;  // at most
  int64_t segments, length, spacing;
  int64_t pitch, tap_pitch;  // output i's tap k is at position i * pitch + k * tap_pitch
} nnk_patch_axis;

nnk_patch_axis nnk_axis_of(const nnk_window *window, int axis, int64_t outputs);

typedef struct nnk_patch {
  nnk_patch_axis y, x;
  int64_t pixel_bytes;
} nnk_patch;

// The patch for at most `pixels` outputs that suits boxes of the usual rows and columns, and takes
// at most `bytes` unless a single window takes more.
nnk_patch nnk_fit_patch(const nnk_window *window, int64_t usual_rows, int64_t usual_columns,
                        int64_t pixel_bytes, int64_t pixels, int64_t bytes);

static inline int64_t nnk_patch_row_bytes(const nnk_patch *patch) {
  return nnk_saturating_mul(patch->x.segments * patch->x.length, patch->pixel_bytes);
}
static inline int64_t nnk_patch_bytes(const nnk_patch *patch) {
  return nnk_saturating_mul(patch->y.segments * patch->y.length, nnk_patch_row_bytes(patch));
}

// The input position of an output's tap.
static inline int64_t nnk_patch_source(const nnk_patch_axis *axis, int64_t output, int64_t tap) {
  return output * axis->stride - axis->pad + tap * axis->dilation;
}

// Of `count` positions from `first`, `spacing` apart, those that lie in `inputs`.
static inline nnk_span nnk_positions_inside(int64_t first, int64_t spacing, int64_t count,
                                            nnk_span inputs) {
  int64_t before = inputs.begin - first;
  int64_t room = inputs.end - first;
  int64_t begin = before <= 0 ? 0 : nnk_min(nnk_ceil_div(before, spacing), count);
  int64_t end = room > (count - 1) * spacing ? count : nnk_ceil_div(room, spacing);
  return (nnk_span){begin, nnk_max(begin, end)};
}

// Whether the outputs in `box` read no padding.
bool nnk_patch_is_inside(const nnk_patch *patch, const nnk_tile *in, const nnk_box *box);

typedef struct nnk_packer {
  const nnk_tile *in;
  void (*pack_inputs)(const nnk_pack_args *args);
  int64_t below;               // for `pair`: how many rows down its second row lies
  const unsigned char *blank;  // a pixel of padding
  bool padded;                 // the patch last packed had the same padding, which is still there
} nnk_packer;

// Writes a pixel of padding in the input's format, and returns it.
const unsigned char *nnk_make_blank(nnk_format format, int64_t channels, void *to);

// `box` has the rows and columns of the outputs, and the channels of the input.
void nnk_pack_patch(const nnk_packer *packer, const nnk_patch *patch, const nnk_box *box,
                    unsigned char *to);
