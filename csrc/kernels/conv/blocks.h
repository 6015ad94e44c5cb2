// The fast path of depthwise convolution: 3x3 windows at stride 1, clear of the padding, in blocks
// of two rows that go from the input to the output with no packing.
#pragma once

#include "kernels/conv/algorithm.h"

// The size of the weights in their order for blocks, or 0 if the plan cannot use them.
int64_t nnk_block_weights_bytes(const nnk_conv_plan *plan);
void nnk_pack_block_weights(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed);

// Computes as much of out->box as it can, and returns that part, which may have no rows. It may
// also overwrite outputs of the box to the right of that part. `scale` starts at channel 0.
nnk_box nnk_run_blocks(const nnk_conv_plan *plan, const void *packed, const float *scale,
                       const nnk_tile *in, const nnk_tile *out);
