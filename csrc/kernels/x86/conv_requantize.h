// requantize_4 (kernels/conv/finish_template.h) at either width: X86(name) is an intrinsic,
// X86_BITS its integer type, and unpack_order reorders what was packed within each 128 bits.
#pragma once

#include "kernels/conv/microkernels.h"

// Saturating packs stand in for the clamps, which can then work on a whole vector of bytes.
#define OWN_REQUANTIZE
NNK_INLINE void requantize_4(void *to, const vf32 *values, nnk_sum_bounds bounds,
                             int32_t zero_point) {
  X86_BITS words[2];
  NNK_UNROLL
  for (int i = 0; i < 4; i += 2) {
    X86_BITS both = X86(packs_epi32)(X86(cvtps_epi32)(values[i]), X86(cvtps_epi32)(values[i + 1]));
    words[i / 2] = X86(adds_epi16)(both, X86(set1_epi16)((int16_t)zero_point));
  }
  X86_BITS bytes = X86(packus_epi16)(words[0], words[1]);
  bytes = X86(max_epu8)(bytes, X86(set1_epi8)((char)(int)bounds.low));
  bytes = X86(min_epu8)(bytes, X86(set1_epi8)((char)(int)bounds.high));
  vi_store(to, (vi32)unpack_order(bytes));
}
