// The inner loops of arrays/strided.h, for each instruction set.
#pragma once

#include "arrays/strided.h"
#include "kernels/vector/vector.h"

// A tile of each view, in the types that are computed with.
typedef struct nnk_strided_tile {
  unsigned char *data[NNK_STRIDED_VIEWS];
  ptrdiff_t stride[NNK_STRIDED_VIEWS], row_stride[NNK_STRIDED_VIEWS];
  int64_t columns, rows;
  const void *alpha;
  bool streaming;  // the result, which is aligned to its type, may bypass the cache
} nnk_strided_tile;

typedef void nnk_strided_loop(const nnk_strided_tile *tile);
// From `count` contiguous elements of type `dtype`, which the loop's own type can hold.
typedef void nnk_strided_widen(void *to, const void *from, nnk_dtype dtype, int64_t count);

typedef struct nnk_strided_loops {
  nnk_strided_loop *by_type[NNK_BF16 + 1][NNK_STRIDED_OP_COUNT];
  // Comparisons of int64 with uint64: [whether b is the signed one][whether equal counts].
  nnk_strided_loop *mixed_sign[2][2];
  nnk_strided_widen *widen_to[NNK_BF16 + 1];  // only to float32 from float16 and bfloat16
  void (*narrow)(void *to, nnk_dtype dtype, const float *from, int64_t count);  // to those two
  // NULL, or transposes as many of the first `rows` as it has a fast way to, and returns how many.
  int64_t (*transpose)(unsigned char *to, ptrdiff_t to_stride, const unsigned char *from,
                       ptrdiff_t from_stride, int64_t rows, int64_t columns, int64_t size);
} nnk_strided_loops;

extern const nnk_strided_loops nnk_strided_loops_scalar, nnk_strided_loops_avx2;
