// requantize_4 (kernels/conv/templates/finish.h) at either width: X86(name) is an intrinsic,
// X86_BITS its integer type, and store_unpacked reorders what was packed within each 128 bits.
#pragma once

#include "kernels/conv/microkernels.h"

// The work is in two halves, so that a loop can leave store_unpacked until its next turn: the chain
// from loads to stores is otherwise longer than the CPU looks ahead.
#define OWN_REQUANTIZE

typedef X86_BITS packed_4;

// Saturating packs stand in for the clamps, which can then work on a whole vector of bytes.
NNK_INLINE packed_4 pack_4(const vf32 *values, const nnk_ending *ending) {
  X86_BITS low = X86(packs_epi32)(X86(cvtps_epi32)(values[0]), X86(cvtps_epi32)(values[1]));
  X86_BITS high = X86(packs_epi32)(X86(cvtps_epi32)(values[2]), X86(cvtps_epi32)(values[3]));
  if (ending->zero_point) {
    low = X86(adds_epi16)(low, X86(set1_epi32)(ending->zero_words));
    high = X86(adds_epi16)(high, X86(set1_epi32)(ending->zero_words));
  }
  X86_BITS bytes = X86(packus_epi16)(low, high);
  if (__builtin_expect(ending->clamps != NNK_CLAMPS_NOTHING, 0)) {
    bytes = X86(max_epu8)(bytes, X86(set1_epi32)(ending->low_bytes));
    bytes = X86(min_epu8)(bytes, X86(set1_epi32)(ending->high_bytes));
  }
  return bytes;
}

NNK_INLINE void requantize_4(void *to, const vf32 *values, const nnk_ending *ending) {
  packed_4 bytes = pack_4(values, ending);
  store_unpacked(to, &bytes);
}
