// Sliding-window pooling.
#pragma once

#include "kernels/tile.h"

typedef enum nnk_pool_kind { NNK_POOL_MAX, NNK_POOL_AVERAGE, NNK_POOL_SUM } nnk_pool_kind;

typedef struct nnk_pool {
  int64_t kind;
  nnk_window window;
  // An average divides by the number of its taps at input coordinates in these ranges (at least 1).
  int64_t counted_begin[2], counted_end[2];
  int64_t piece[2];  // the window is taken in pieces of at most this many taps down and across
  // If not 0, it is 2 to 22, and the pool is a sum of NNK_F32. It then starts from 0 and adds its
  // taps one at a time, row by row, whatever the pieces. Each exact sum is rounded to so many
  // significant bits, ties to even; below 2^-126, to the same last place as there.
  int64_t sum_bits;
} nnk_pool;

bool nnk_pool_valid(const nnk_pool *pool, nnk_format in, nnk_format out);
size_t nnk_pool_workspace_bytes(void);

// Taps outside in->box, whose rows or columns may be empty, are skipped; the maximum of none is the
// least value. Formats are any activation formats. For integers the real result is
// (float)(max - zero_point) * scale, or (float)sum(q - zero_point) * (scale / (float)count).
void nnk_pool_run(const nnk_pool *pool, nnk_isa isa, const nnk_tile *in, const nnk_tile *out,
                  void *workspace);
