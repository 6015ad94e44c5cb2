// Depthwise convolution of floats by the usual windows, which reads its input where it lies, edges
// and all, and can take its results through an epilogue.
#pragma once

#include "kernels/conv/algorithm.h"

// As depthwise.c packs them.
typedef struct nnk_depthwise_weights {
  const unsigned char *bias, *taps;
  ptrdiff_t tap_bytes;
} nnk_depthwise_weights;

bool nnk_suits_strips(const nnk_conv_plan *plan);

// Computes `box` of a plan that suits, or returns false having done nothing. `chain` may be NULL,
// and its operands start at the box's first channel.
bool nnk_run_strips(const nnk_conv_plan *plan, const nnk_depthwise_weights *weights,
                    const nnk_tile *in, const nnk_tile *out, const nnk_box *box,
                    const nnk_links *chain);
