// What kernels work on: a box of a channels-last image, in that image's own coordinates.
//
// Every operation computes exactly `out->box`, reads only inside its inputs' boxes, and cannot fail
// or allocate. Its workspace is aligned to NNK_ALIGNMENT, uninitialised, and of a size that does
// not depend on the boxes. Boxes are not empty, except where an operation says so. Parameter
// structs are records (base/record.h) that come from files: each has a `_valid` function, and with
// valid parameters no value in a tile can cause an access out of bounds or undefined behaviour.
// Integer results are the same bits on every instruction set and for every choice of boxes.
#pragma once

#include "base/dtype.h"
#include "base/numbers.h"
#include "kernels/isa.h"

// How values are stored. An integer q stands for (float)(q - zero_point) * scale. A real r is
// stored as saturate(round_half_even(r * (1.0F / scale)) + zero_point), and NaN as the least q.
// Activations are NNK_F32, NNK_U8 or NNK_I16; weights may also be NNK_I8.
typedef struct nnk_format {
  nnk_dtype dtype;
  int32_t zero_point;  // within the type's range; 0 for floats
  float scale;         // positive and normal; 1 for floats
} nnk_format;

static inline nnk_format nnk_plain_format(nnk_dtype dtype) { return (nnk_format){dtype, 0, 1.0F}; }
static inline bool nnk_same_format(nnk_format a, nnk_format b) {
  return a.dtype == b.dtype && a.zero_point == b.zero_point && a.scale == b.scale;
}

static inline bool nnk_is_activation(int64_t dtype) {
  return dtype == NNK_F32 || dtype == NNK_U8 || dtype == NNK_I16;
}

typedef struct nnk_span {
  int64_t begin, end;
} nnk_span;

static inline int64_t nnk_length(nnk_span span) { return span.end - span.begin; }

typedef struct nnk_box {
  nnk_span y, x, c;
} nnk_box;

// Strides are in bytes, multiples of the element's size, and may be negative or 0 (a broadcast).
// Rows are often, but not always, packed: pixel_stride == channels * size.
typedef struct nnk_tile {
  unsigned char *data;  // element (box.x.begin, box.c.begin) of the row in slot 0
  nnk_box box;
  int64_t first_slot, slots;  // row box.y.begin is in `first_slot`; rows wrap round at `slots`
  ptrdiff_t row_stride, pixel_stride;
  ptrdiff_t channel_stride;  // the element's size; 0 only in an operand of nnk_map
  nnk_format format;
} nnk_tile;

static inline void *nnk_tile_at(const nnk_tile *tile, int64_t y, int64_t x, int64_t c) {
  int64_t slot = tile->first_slot + y - tile->box.y.begin;
  if (slot >= tile->slots) slot -= tile->slots;
  return tile->data + slot * tile->row_stride + (x - tile->box.x.begin) * tile->pixel_stride +
         (c - tile->box.c.begin) * tile->channel_stride;
}

// Output (y, x) reads input (y * stride[0] - pad_begin[0] + ky * dilation[0], likewise for x).
typedef struct nnk_window {
  int64_t kernel[2], stride[2], dilation[2], pad_begin[2], pad_end[2];
} nnk_window;

// Kernel, stride and dilation are 1 to NNK_MAX_WINDOW; pads are within +-NNK_MAX_DIM.
bool nnk_window_valid(const nnk_window *window);
