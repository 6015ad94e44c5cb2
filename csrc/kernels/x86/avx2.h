// The vector layer (kernels/vector/vector.h) on AVX2, with FMA and F16C.
#pragma once

#include "kernels/vector/vector.h"

#if NNK_BUILD_X86
#include <immintrin.h>

#define NNK_LANES 8
#define NNK_VECTOR_REGISTERS 16
#ifndef NNK_TARGET
#define NNK_VECTOR_NAME(name) name##_avx2
#define NNK_TARGET __attribute__((target("avx2,fma,f16c")))
#endif

#include "kernels/vector/lanes.h"

NNK_INLINE vf32 vf_madd(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
NNK_INLINE vf32 vf_min(vf32 a, vf32 b) { return _mm256_min_ps(a, b); }
NNK_INLINE vf32 vf_max(vf32 a, vf32 b) { return _mm256_max_ps(a, b); }
NNK_INLINE vi32 vi_min(vi32 a, vi32 b) { return (vi32)_mm256_min_epi32((__m256i)a, (__m256i)b); }
NNK_INLINE vi32 vi_max(vi32 a, vi32 b) { return (vi32)_mm256_max_epi32((__m256i)a, (__m256i)b); }
NNK_INLINE vf32 vf_sqrt(vf32 a) { return _mm256_sqrt_ps(a); }
NNK_INLINE vi32 vf_round(vf32 a) { return (vi32)_mm256_cvtps_epi32(a); }
NNK_INLINE vf32 vf_select(vi32 mask, vf32 a, vf32 b) {
  return _mm256_blendv_ps(b, a, (__m256)mask);
}
NNK_INLINE bool vi_any(vi32 mask) { return _mm256_movemask_ps((__m256)mask) != 0; }

#define NNK_HAS_ROUNDING
NNK_INLINE vf32 vf_nearest(vf32 a) {
  return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
NNK_INLINE vf32 vf_nearest_f16(vf32 a) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
NNK_INLINE vf32 vf_f16_toward_zero(vf32 a) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(a, _MM_FROUND_TO_ZERO));
}

NNK_INLINE vi32 vi_load_u8(const void *from) {
  return (vi32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}
NNK_INLINE vi32 vi_load_i8(const void *from) {
  return (vi32)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}
NNK_INLINE vi32 vi_load_u16(const void *from) {
  return (vi32)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}
NNK_INLINE vi32 vi_load_i16(const void *from) {
  return (vi32)_mm256_cvtepi16_epi32(_mm_loadu_si128(from));
}

NNK_INLINE __m128i avx2_narrow_i16(vi32 a) {
  return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)a),
                         _mm256_extracti128_si256((__m256i)a, 1));
}
NNK_INLINE void vi_store_i16(void *to, vi32 a) { _mm_storeu_si128(to, avx2_narrow_i16(a)); }
NNK_INLINE void vi_store_u8(void *to, vi32 a) {
  __m128i words = avx2_narrow_i16(a);
  int64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
  memcpy(to, &bytes, sizeof bytes);
}
NNK_INLINE void vi_store_u8x4(void *to, vi32 a, vi32 b, vi32 c, vi32 d) {
  __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                      _mm256_packs_epi32((__m256i)c, (__m256i)d));
  __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);  // packing works within halves
  _mm256_storeu_si256(to, _mm256_permutevar8x32_epi32(bytes, order));
}

NNK_INLINE vf32 vf_load_part(const void *from, int count) {
  return _mm256_maskload_ps(from, (__m256i)((vi32){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

// In pieces, because a masked store takes about 40 micro-operations on Zen.
NNK_INLINE void vf_store_part(void *to, vf32 a, int count) {
  if (count >= NNK_LANES) {
    vf_store(to, a);
    return;
  }
  unsigned char *out = to;
  __m128 rest = _mm256_castps256_ps128(a);
  if (count & 4) {
    memcpy(out, &rest, 16);
    rest = _mm256_extractf128_ps(a, 1);
    out += 16;
  }
  if (count & 2) {
    memcpy(out, &rest, 8);
    rest = _mm_movehl_ps(rest, rest);
    out += 8;
  }
  if (count & 1) memcpy(out, &rest, 4);
}

NNK_DEFINE_PARTS(vi32, vi_load_u8, vi_store_u8, 1)
NNK_DEFINE_PARTS(vi32, vi_load_i16, vi_store_i16, 2)

NNK_INLINE vf64 vf_widen(vf32 a, int half) {
  return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(a, 1) : _mm256_castps256_ps128(a));
}
NNK_INLINE vf32 vf_narrow(const vf64 *halves) {
  return _mm256_set_m128(_mm256_cvtpd_ps(halves[1]), _mm256_cvtpd_ps(halves[0]));
}

NNK_INLINE void vf_stream(void *to, vf32 a) { _mm256_stream_ps(to, a); }
NNK_INLINE void vf_stream_end(void) { _mm_sfence(); }
#endif
