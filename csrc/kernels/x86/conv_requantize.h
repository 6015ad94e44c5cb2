// requantize_4 (kernels/conv/finish_template.h) at either width: X86(name) is an intrinsic,
// X86_BITS its integer type, and store_unpacked reorders what was packed within each 128 bits.
#pragma once

#include "kernels/conv/microkernels.h"

// Saturating packs stand in for the clamps, which can then work on a whole vector of bytes.
// The work is in two steps, so that a loop can overlap the second with its next turn.
#define OWN_REQUANTIZE

typedef struct rounded_4 {
  X86_BITS low, high;
} rounded_4;

NNK_INLINE rounded_4 round_4(const vf32 *values) {
  return (rounded_4){X86(packs_epi32)(X86(cvtps_epi32)(values[0]), X86(cvtps_epi32)(values[1])),
                     X86(packs_epi32)(X86(cvtps_epi32)(values[2]), X86(cvtps_epi32)(values[3]))};
}

NNK_INLINE void store_rounded_4(void *to, rounded_4 words, const nnk_ending *ending) {
  if (ending->zero_point) {
    words.low = X86(adds_epi16)(words.low, X86(set1_epi32)(ending->zero_words));
    words.high = X86(adds_epi16)(words.high, X86(set1_epi32)(ending->zero_words));
  }
  X86_BITS bytes = X86(packus_epi16)(words.low, words.high);
  if (__builtin_expect(ending->clamps != NNK_CLAMPS_NOTHING, 0)) {
    bytes = X86(max_epu8)(bytes, X86(set1_epi32)(ending->low_bytes));
    bytes = X86(min_epu8)(bytes, X86(set1_epi32)(ending->high_bytes));
  }
  store_unpacked(to, bytes);
}

NNK_INLINE void requantize_4(void *to, const vf32 *values, const nnk_ending *ending) {
  store_rounded_4(to, round_4(values), ending);
}
