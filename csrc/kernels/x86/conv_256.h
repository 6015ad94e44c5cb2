// What the 256-bit convolution microkernels (kernels/conv/template.h) share.
#pragma once

#include "kernels/conv/microkernels.h"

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

// A value too far below zero converts to INT32_MIN, so the lower bound can wait for the bytes.
#define OWN_REQUANTIZE
NNK_INLINE void requantize_4(void *to, const vf32 *values, nnk_bounds bounds, int32_t zero_point) {
  vf32 high = vf_splat(bounds.high - (float)zero_point);
  __m256i words[2];
  NNK_UNROLL
  for (int i = 0; i < 4; i += 2) {
    __m256i both = _mm256_packs_epi32(_mm256_cvtps_epi32(vf_min(high, values[i])),
                                      _mm256_cvtps_epi32(vf_min(high, values[i + 1])));
    words[i / 2] = _mm256_adds_epi16(both, _mm256_set1_epi16((int16_t)zero_point));
  }
  __m256i bytes = _mm256_max_epu8(_mm256_packus_epi16(words[0], words[1]),
                                  _mm256_set1_epi8((char)(int)bounds.low));
  vi32 order = {0, 4, 1, 5, 2, 6, 3, 7};  // packing works within halves
  vi_store(to, (vi32)_mm256_permutevar8x32_epi32(bytes, (__m256i)order));
}
