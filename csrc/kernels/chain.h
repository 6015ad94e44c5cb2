// A chain is an expression in which each step takes the result of the one before, so that the
// values can stay in registers. nnk_map runs one by itself, and a convolution as its epilogue.
#pragma once

#include "kernels/tile.h"

// A step of a chain, and its second operand. That is reals if it is the same for every channel.
typedef struct nnk_link {
  uint8_t op;      // an instruction of rows/rows.h; the first link only gives a value
  uint8_t source;  // the map's operand, unless it is the constant `k0`
  float k0, k1;
  nnk_format format;  // an activation's
  unsigned char *data;
  ptrdiff_t pixel_stride, channel_stride;
} nnk_link;

static inline void nnk_aim_link(nnk_link *link, const nnk_tile *tile, int64_t y, int64_t x,
                                int64_t c) {
  link->data = nnk_tile_at(tile, y, x, c);
  link->pixel_stride = tile->pixel_stride;
  link->channel_stride = tile->channel_stride;
}

enum { NNK_MOST_LINKS = 8 };

typedef struct nnk_links {
  int count;
  nnk_link links[NNK_MOST_LINKS], out;
} nnk_links;

// A chain that starts from a convolution's results. Its tensors are NNK_F32 or NNK_U8, and its
// result shares no memory with any that it or the convolution reads.
typedef struct nnk_epilogue {
  nnk_links chain;
  nnk_tile tiles[NNK_MOST_LINKS], out;  // of each link but the first, as nnk_map takes them
} nnk_epilogue;
