// Operations on whole, dense tensors of any type, which no NPU engine has: integer arithmetic,
// gathers, scatters, scans and sorts. Constant folding and the executor both call them.
#pragma once

#include "kernels/tile.h"

typedef struct nnk_dense {
  void *data;  // row-major
  nnk_dtype dtype;
  int rank;
  int64_t shape[NNK_MAX_RANK];
} nnk_dense;

enum { NNK_HOST_MAX_INPUTS = 4 };

// A record. Programs store `kind`, an nnk_host_kind, so new kinds go at the end.
typedef struct nnk_host_call {
  int64_t kind;
  int64_t parameters[7];
} nnk_host_call;

// Whether the types and shapes are ones that the call can run on. Ignores `data`.
bool nnk_host_valid(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                    const nnk_dense *out);

// Allocates nothing. Fails, with NNK_BAD_INPUT, only on values: an index out of range, or an
// integer division by zero. The message says which, and the caller adds the node.
nnk_status nnk_host_run(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                        const nnk_dense *out, nnk_diag *diag);
