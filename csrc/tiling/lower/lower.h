// Lowering each primitive. Every function takes lw->node, whose result is not empty, and returns
// its value.
#pragma once

#include "tiling/lower/value.h"

nnk_value nnk_lower_conv(nnk_lowering *lw);
nnk_value nnk_lower_matmul(nnk_lowering *lw);

nnk_value nnk_lower_pool(nnk_lowering *lw);
nnk_value nnk_lower_reduce(nnk_lowering *lw);
// Sums an image over its rows and columns; the result has a column for each job.
nnk_storage *nnk_accumulate(nnk_lowering *lw, nnk_reduce *reduce, nnk_access image);

nnk_value nnk_lower_reshape(nnk_lowering *lw);
nnk_value nnk_lower_transpose(nnk_lowering *lw);
nnk_value nnk_lower_slice(nnk_lowering *lw);
nnk_value nnk_lower_expand(nnk_lowering *lw);
nnk_value nnk_lower_tile(nnk_lowering *lw);
nnk_value nnk_lower_concat(nnk_lowering *lw);
nnk_value nnk_lower_pad(nnk_lowering *lw);
nnk_value nnk_lower_resample(nnk_lowering *lw);

nnk_value nnk_lower_decode_frame(nnk_lowering *lw);
nnk_value nnk_lower_encode_frame(nnk_lowering *lw);

// Runs a stage into new storage that holds a tensor of this shape in `layout`.
nnk_value nnk_compute(nnk_lowering *lw, nnk_lowered_op op, nnk_format format,
                      const nnk_layout *layout, const nnk_shape *shape);
// Refuses the node if several of its axes, laid along one, would pass NNK_MAX_DIM.
void nnk_expect_one_axis(nnk_lowering *lw, int64_t count, const char *what);
