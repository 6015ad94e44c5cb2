// The fast path of an 8-bit 1x1 convolution on AVX2, which multiplies bytes where they lie.
//
// vpmaddubsw adds two products and saturates at 16 bits. It cannot saturate if the two weights add
// up to at most 128 in magnitude, so packing matches each output channel's inputs into such pairs,
// and the inner loop shuffles the inputs into that order. Weights 100, 90, -70, 10 would saturate
// as they stand, and are taken as (100, -70) and (90, 10).
#pragma once

#include "kernels/conv/fast/path.h"

enum {
  NNK_MATCHED_LANES = 8,
  NNK_MATCHED_WINDOW = 16,  // the input bytes that one shuffle chooses among
};

// The weights for one iteration of a panel of two vectors. Each lane picks two pairs from a window
// of inputs, and adds factor * (weight * input + weight * input) for each pair to its sum in either
// vector. So a lane's two output channels share their pairs.
typedef struct nnk_matched_iteration {
  uint8_t inputs[NNK_MATCHED_LANES][2][2];     // [lane][pair][member]: a position in the window
  int8_t weights[2][NNK_MATCHED_LANES][2][2];  // [vector][lane][pair][member]
  int16_t factors[2][NNK_MATCHED_LANES][2];    // [vector][lane][pair]
} nnk_matched_iteration;

// A sweep whose weights are those, and whose offsets say where each iteration's window starts.
typedef void nnk_matched_loop(const nnk_sweep_args *args);

bool nnk_suits_matched(const nnk_conv_plan *plan, const nnk_direct *direct);
int64_t nnk_matched_bytes(const nnk_conv_plan *plan);
void nnk_pack_matched(const nnk_conv_plan *plan, const nnk_filter *filter, void *weights);
// Declines a box that is too narrow or reads padding, and any if the weights did not pair off.
bool nnk_run_matched(const nnk_fast_args *group, nnk_matched_loop *loop);
