// What the 256-bit convolution microkernels (kernels/conv/templates/all.h) share.
#pragma once

#define PIXELS 6
#define VECTORS 2
#define WORD_DEPTH 2

// gcc 12 converts a vector in two halves.
#define OWN_WIDEN
#define widen(from) ((vu16)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(from))))

NNK_INLINE __m256i broadcast_8_bytes(const void *from) {
  int64_t bytes = 0;
  memcpy(&bytes, from, sizeof bytes);
  return _mm256_set1_epi64x(bytes);
}

// Lane i holds from[i] and below[i] as words. Broadcasts are free, and widening loads are not.
NNK_INLINE vi32 pair_u8(const void *from, const void *below) {
  __m256i both = _mm256_blend_epi32(broadcast_8_bytes(from), broadcast_8_bytes(below), 0xcc);
  vu32 order = 0x80088000U + 0x00010001U * (vu32){0, 1, 2, 3, 4, 5, 6, 7};
  return (vi32)_mm256_shuffle_epi8(both, (__m256i)order);
}

#define X86(name) _mm256_##name
#define X86_BITS __m256i

// vpermd would do, but takes three cycles more on Zen 3 in the midst of other work.
NNK_INLINE void store_unpacked(void *to, const __m256i *bytes) {
  __m128i low = ((const __m128i *)bytes)[0], high = ((const __m128i *)bytes)[1];
  _mm_storeu_si128(to, _mm_unpacklo_epi32(low, high));
  _mm_storeu_si128((__m128i *)to + 1, _mm_unpackhi_epi32(low, high));
}
#include "kernels/x86/conv_requantize.h"
