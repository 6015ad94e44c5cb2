// Elementwise operations on views with any strides, of any rank and alignment: nnkit.ops.
// No program uses them. They borrow the kernels' vector layer and moves, and nothing else.
#pragma once

#include "base/dtype.h"
#include "kernels/isa.h"

enum { NNK_STRIDED_MAX_AXES = 64 };

typedef enum nnk_strided_op {
  NNK_STRIDED_ADD,         // of bools, or
  NNK_STRIDED_ADD_SCALED,  // a + alpha * b, without fused multiply-add; not of bools
  NNK_STRIDED_SUB,         // not of bools
  NNK_STRIDED_MUL,         // of bools, and
  NNK_STRIDED_GREATER,
  NNK_STRIDED_GREATER_EQUAL,
  NNK_STRIDED_COPY,  // a's bits; b is not used, but must be valid
  NNK_STRIDED_OP_COUNT,
} nnk_strided_op;

typedef struct nnk_strided_view {
  unsigned char *data;
  nnk_dtype dtype;
  ptrdiff_t strides[NNK_STRIDED_MAX_AXES];  // bytes; 0 broadcasts an operand
} nnk_strided_view;

enum { NNK_STRIDED_OUT, NNK_STRIDED_A, NNK_STRIDED_B, NNK_STRIDED_VIEWS };

// Integers wrap round. float16 and bfloat16 are computed in float32, and rounded once.
typedef struct nnk_strided {
  nnk_strided_op op;
  // What the operands are widened to, and the result's type unless that is a comparison's bool.
  // Comparing as NNK_U64 is exact for a signed operand too.
  nnk_dtype dtype;
  const void *alpha;  // one element of `dtype`
  int rank;
  int64_t shape[NNK_STRIDED_MAX_AXES];
  // The result either is exactly an operand, or shares no memory with it.
  nnk_strided_view views[NNK_STRIDED_VIEWS];
} nnk_strided;

// How a view is read or written.
typedef enum nnk_strided_access {
  NNK_ACCESS_CONTIGUOUS,
  NNK_ACCESS_BROADCAST,
  NNK_ACCESS_STRIDED,   // where it is, an element at a time
  NNK_ACCESS_PACKED,    // through a tile that is copied into row order
  NNK_ACCESS_STREAMED,  // a contiguous result that is written past the cache
} nnk_strided_access;

typedef struct nnk_strided_plan {
  nnk_strided work;       // with its axes merged, innermost first; at least two of them
  int64_t columns, rows;  // of a tile, along axes 0 and 1
  nnk_strided_access access[NNK_STRIDED_VIEWS];
  nnk_dtype computed[NNK_STRIDED_VIEWS];  // a view of another type is converted, a tile at a time
  size_t workspace_bytes;
} nnk_strided_plan;

// Returns false if the types do not suit the operation.
bool nnk_strided_prepare(const nnk_strided *work, nnk_strided_plan *plan);
void nnk_strided_run(const nnk_strided_plan *plan, nnk_isa isa, void *workspace);
