// Lowering each primitive.
#pragma once

#include "tiling/lower/value.h"

// Each takes lw->node, whose result is not empty, and returns its value.
#define X(name) nnk_value nnk_lower_##name(nnk_lowering *lw);
NNK_LOWERED_OPS(X)
#undef X
nnk_value nnk_lower_on_host(nnk_lowering *lw, const nnk_host_call *call);

// ---- What several of them use

// Sums an image over its rows and columns; the result has a column for each job.
nnk_storage *nnk_accumulate(nnk_lowering *lw, nnk_reduce *reduce, nnk_access image);
// Runs a stage into new storage that holds a tensor of this shape in `layout`.
nnk_value nnk_compute(nnk_lowering *lw, nnk_lowered_op op, nnk_format format,
                      const nnk_layout *layout, const nnk_shape *shape);
// Refuses the node if several of its axes, laid along one, would pass NNK_MAX_DIM.
void nnk_expect_one_axis(nnk_lowering *lw, int64_t count, const char *what);
