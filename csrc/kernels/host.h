// Operations on whole, dense tensors of any type, which no NPU engine has: integer arithmetic,
// gathers, scatters, scans and sorts. Constant folding and the executor both call them.
#pragma once

#include "kernels/isa.h"
#include "kernels/tile.h"

typedef struct nnk_dense {
  void *data;  // row-major
  nnk_dtype dtype;
  int rank;
  int64_t shape[NNK_MAX_RANK];
} nnk_dense;

enum { NNK_HOST_MAX_INPUTS = 4 };

typedef enum nnk_bit_op {
  NNK_BIT_AND,
  NNK_BIT_OR,
  NNK_BIT_XOR,
  NNK_SHIFT_LEFT,
  NNK_SHIFT_RIGHT,
} nnk_bit_op;

typedef enum nnk_combine {
  NNK_COMBINE_REPLACE,
  NNK_COMBINE_ADD,
  NNK_COMBINE_MUL,
  NNK_COMBINE_MAX,
  NNK_COMBINE_MIN,
} nnk_combine;

// Each comment gives the inputs, then the parameters.
typedef enum nnk_host_kind {
  // One to three that broadcast; an nnk_expr_op. Results wrap round. An exponent may be real.
  NNK_HOST_INTEGER,
  NNK_HOST_BITWISE,          // two that broadcast; an nnk_bit_op
  NNK_HOST_CAST,             // x
  NNK_HOST_REDUCE,           // x; an nnk_reduce_kind, a mask of axes
  NNK_HOST_MATMUL,           // integers a, b and maybe a bias
  NNK_HOST_GATHER,           // x, indices; axis
  NNK_HOST_GATHER_ELEMENTS,  // x, indices; axis
  NNK_HOST_SCATTER,          // x, indices, updates; axis, an nnk_combine
  NNK_HOST_SCAN,             // x; axis, an nnk_combine, exclusive, reverse
  // x; axis, k, largest, last, and at a k of 1, whether NaN is the least value and not the largest
  NNK_HOST_TOP_INDICES,
  // boxes, scores, the most overlap, the score to exceed; the most of a class, centred. ONNX's
  // NonMaxSuppression, with rows of -1 after those found
  NNK_HOST_SUPPRESS,
  // x, and for each of its two or three spatial axes, positions [N,H',W'] in its pixels; whether
  // channels are last, the nnk_filter_kind, and the nnk_outside
  NNK_HOST_SAMPLE,
  NNK_HOST_KIND_COUNT,
} nnk_host_kind;

// How many operands an nnk_expr_op takes as an NNK_HOST_INTEGER call; 0 if it is only for reals.
int nnk_host_integer_operands(int64_t op);

// A record. Programs store `kind`, an nnk_host_kind, so new kinds go at the end.
typedef struct nnk_host_call {
  int64_t kind;
  int64_t parameters[7];
} nnk_host_call;

// Whether the types and shapes are ones that the call can run on. Ignores `data`.
bool nnk_host_valid(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                    const nnk_dense *out);

// Whether calls on spans that add up to the result's elements, in any order, make all of it.
bool nnk_host_divides(const nnk_host_call *call);

// Allocates nothing. Fails, with NNK_BAD_INPUT, only on values: an index out of range, or an
// integer division by zero. The message says which, and the caller adds the node.
nnk_status nnk_host_run(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                        const nnk_dense *out, nnk_diag *diag);
// One such span of a call that divides; or else all the elements.
nnk_status nnk_host_run_part(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                             const nnk_dense *out, nnk_span part, nnk_isa isa, nnk_diag *diag);
