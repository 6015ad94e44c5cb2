// Copying between strided arrays.
#pragma once

#include "kernels/tile.h"

enum { NNK_COPY_MAX_AXES = 16 };

typedef struct nnk_copy_axis {
  int64_t size;
  ptrdiff_t to_stride, from_stride;  // bytes; either may be negative, and from_stride may be 0
} nnk_copy_axis;

typedef struct nnk_copy {
  void *to;
  const void *from;
  // Equal formats, of any type, copy bits. Otherwise one is NNK_F32 and the other an activation
  // format, and values convert as nnk_format says.
  nnk_format to_format, from_format;
  bool streaming;        // `to` is large and will not be read soon, so it may bypass the cache
  bool *saw_not_finite;  // NULL, or is set if NaN or Inf is converted to an integer
  int axis_count;        // 0 copies one element
  nnk_copy_axis axes[NNK_COPY_MAX_AXES];  // in any order: the kernel merges and reorders them
} nnk_copy;

// The two arrays do not overlap. An axis of size 0 copies nothing.
void nnk_copy_run(const nnk_copy *copy, nnk_isa isa);
