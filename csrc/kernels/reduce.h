// Reductions, in two halves so that they can be cut anywhere: accumulate, then finish.
//
// An accumulator is int64_t over integer inputs and double over floats. It holds the sum, least or
// greatest of the stored values; a variance has a second one, for the sum of their squares.
#pragma once

#include "kernels/tile.h"

typedef enum nnk_reduce_kind {
  NNK_REDUCE_SUM,
  NNK_REDUCE_MEAN,
  NNK_REDUCE_MAX,  // NaN if any value is; likewise the minimum
  NNK_REDUCE_MIN,
  NNK_REDUCE_VARIANCE,  // the mean squared distance from the mean
  NNK_REDUCE_PRODUCT,   // only on the host
} nnk_reduce_kind;

typedef struct nnk_reduce {
  int64_t kind;
  int64_t count;     // values behind one result
  int64_t piece[2];  // pixels are taken in windows of at most this many rows and columns
  // The format of the values: an activation format, or NNK_I64 for a convolution's partial sums.
  int64_t dtype, zero_point;
  double scale;
  double low, high;  // only for nnk_reduce_requantize; as in nnk_conv
} nnk_reduce;

bool nnk_reduce_valid(const nnk_reduce *reduce);
size_t nnk_reduce_workspace_bytes(void);

// `sums` is one pixel of NNK_I64 or NNK_F64 with the channels of `in`: one row, or two for a
// variance. Accumulating is fast for any channel count, 1 too.
void nnk_reduce_begin(const nnk_reduce *reduce, const nnk_tile *sums);
void nnk_reduce_accumulate(const nnk_reduce *reduce, nnk_isa isa, const nnk_tile *in,
                           const nnk_tile *sums, void *workspace);

// Combines the columns of `sums`, left to right, into the one pixel of `out`. The real result is
// worked out in double from the exact sums, rounded to float, and stored in out's format.
void nnk_reduce_finish(const nnk_reduce *reduce, const nnk_tile *sums, const nnk_tile *out);

// The same for a convolution cut along its input channels: adds `bias` (NULL for none) to the
// combined sums and ends exactly as nnk_conv_run does. `scale` is NULL for floats.
void nnk_reduce_requantize(const nnk_reduce *reduce, const nnk_tile *sums, const nnk_tile *bias,
                           const nnk_tile *scale, const nnk_tile *out);

// Reduces the channels of each pixel of `in` to the one channel of `out`. Integer results have the
// bits that accumulating and finishing would give.
void nnk_reduce_channels(const nnk_reduce *reduce, nnk_isa isa, const nnk_tile *in,
                         const nnk_tile *out, void *workspace);
