// Where a buffer's elements are.
#pragma once

#include "runtime/program.h"

static inline nnk_format nnk_buffer_format(const nnk_buffer *buffer) {
  return (nnk_format){(nnk_dtype)buffer->dtype, (int32_t)buffer->zero_point, (float)buffer->scale};
}

static inline int64_t nnk_element_bytes(const nnk_buffer *buffer) {
  return (int64_t)nnk_dtype_size((nnk_dtype)buffer->dtype);
}

static inline bool nnk_on_chip(const nnk_buffer *buffer) { return buffer->memory <= NNK_RESIDENT; }

static inline nnk_span *nnk_box_axis(nnk_box *box, int axis) {
  if (axis == NNK_Y) return &box->y;
  return axis == NNK_X ? &box->x : &box->c;
}

static inline bool nnk_box_is_empty(const nnk_box *box) {
  return nnk_length(box->y) <= 0 || nnk_length(box->x) <= 0 || nnk_length(box->c) <= 0;
}

static inline bool nnk_box_contains(const nnk_box *outer, const nnk_box *inner) {
  return inner->y.begin >= outer->y.begin && inner->y.end <= outer->y.end &&
         inner->x.begin >= outer->x.begin && inner->x.end <= outer->x.end &&
         inner->c.begin >= outer->c.begin && inner->c.end <= outer->c.end;
}

static inline nnk_span nnk_shift(nnk_span span, int64_t by) {
  return (nnk_span){span.begin + by, span.end + by};
}

// The part of `span` inside `within`; if there is none, an empty span inside it.
static inline nnk_span nnk_overlap(nnk_span span, nnk_span within) {
  int64_t begin = nnk_clamp(span.begin, within.begin, within.end);
  return (nnk_span){begin, nnk_clamp(span.end, begin, within.end)};
}

// Whether kernels can address it as a tile: rows and columns have one stride each, and a pixel's
// channels are adjacent. Only a copy reads or writes any other kind.
bool nnk_buffer_is_plain(const nnk_buffer *buffer);

// The bytes from its memory's start that it may touch. Saturates.
nnk_span nnk_buffer_reach(const nnk_buffer *buffer);

// A spilled tensor is read again soon, so it stays in the cache for longer than an output does.
enum { NNK_STREAMED_OUTPUT_BYTES = 8 << 20, NNK_STREAMED_SPILL_BYTES = 24 << 20 };

// Whether it is so large that writing it had better bypass the cache.
bool nnk_buffer_is_streamed(const nnk_buffer *buffer);

// Of a buffer that is not a ring buffer: how far an index along `axis` is from index 0, in bytes.
int64_t nnk_buffer_distance(const nnk_buffer *buffer, int axis, int64_t index);

// The tile over `box` of a plain buffer that is not a ring buffer, whose memory starts at `base`.
nnk_tile nnk_buffer_tile(const nnk_buffer *buffer, unsigned char *base, int64_t batch, nnk_box box);
