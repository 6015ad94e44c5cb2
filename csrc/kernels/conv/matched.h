// The fast path of an 8-bit 1x1 convolution on AVX2, which multiplies bytes where they lie.
// vpmaddubsw adds two products and saturates at 16 bits, so the inputs of each output channel are
// matched into pairs whose weights cannot reach that. docs/kernels.md has the rule.
#pragma once

#include "kernels/conv/algorithm.h"

// The size of one group's matched weights, or 0 if the plan cannot use them.
int64_t nnk_matched_bytes(const nnk_conv_plan *plan);

// Each filter is packed once.
void nnk_pack_matched(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed);

// Computes the channels `outputs` of one group, which count from its first, as does `scale`. They
// suit a sweep. Does nothing and returns false if the box is too small or reads padding, or if the
// weights did not pair off.
bool nnk_run_matched(const nnk_conv_plan *plan, const void *packed, const float *scale,
                     const nnk_tile *in, const nnk_tile *out, int64_t group, nnk_span outputs);
