// The vector layer (kernels/vector/vector.h) on AVX-512 F, BW, DQ, VL and VNNI.
#pragma once

#include "kernels/vector/vector.h"

#if NNK_BUILD_X86
#ifdef NNK_SIMDE
#include "kernels/x86/simde.h"
#define NNK_TARGET
#else
#include <immintrin.h>
#define NNK_TARGET \
  __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#endif

#define NNK_LANES 16
#define NNK_VECTOR_REGISTERS 32
#define NNK_VECTOR_NAME(name) name##_avx512

#include "kernels/vector/lanes.h"

NNK_INLINE vf32 vf_madd(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
NNK_INLINE vf32 vf_min(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
NNK_INLINE vf32 vf_max(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
NNK_INLINE vi32 vi_min(vi32 a, vi32 b) { return (vi32)_mm512_min_epi32((__m512i)a, (__m512i)b); }
NNK_INLINE vi32 vi_max(vi32 a, vi32 b) { return (vi32)_mm512_max_epi32((__m512i)a, (__m512i)b); }
NNK_INLINE vf32 vf_sqrt(vf32 a) { return _mm512_sqrt_ps(a); }
NNK_INLINE vi32 vf_round(vf32 a) { return (vi32)_mm512_cvtps_epi32(a); }
NNK_INLINE vf32 vf_select(vi32 mask, vf32 a, vf32 b) {
  return vf_from_bits(vi_select(mask, vf_bits(a), vf_bits(b)));
}
NNK_INLINE bool vi_any(vi32 mask) { return _mm512_movepi32_mask((__m512i)mask) != 0; }

#define NNK_HAS_PERMUTE
NNK_INLINE vi32 vi_lanes(void) {
  return (vi32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}
NNK_INLINE vi32 vi_permute(vi32 a, vi32 b, vi32 index) {
  return (vi32)_mm512_permutex2var_epi32((__m512i)a, (__m512i)index, (__m512i)b);
}
NNK_INLINE vi32 vi_permute_one(vi32 a, vi32 index) {
  return (vi32)_mm512_permutexvar_epi32((__m512i)index, (__m512i)a);
}

#ifndef NNK_SIMDE
#define NNK_HAS_ROUNDING
NNK_INLINE vf32 vf_nearest(vf32 a) {
  return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
NNK_INLINE vf32 vf_nearest_f16(vf32 a) {
  return _mm512_cvtph_ps(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
NNK_INLINE vf32 vf_f16_toward_zero(vf32 a) {
  return _mm512_cvtph_ps(_mm512_cvtps_ph(a, _MM_FROUND_TO_ZERO));
}
#define NNK_HAS_SCALING
NNK_INLINE vf32 vf_scale(vf32 a, vf32 n) { return _mm512_scalef_ps(a, n); }
#endif

NNK_INLINE vi32 vi_load_u8(const void *from) {
  return (vi32)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}
NNK_INLINE vi32 vi_load_i8(const void *from) {
  return (vi32)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}
NNK_INLINE vi32 vi_load_u16(const void *from) {
  return (vi32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}
NNK_INLINE vi32 vi_load_i16(const void *from) {
  return (vi32)_mm512_cvtepi16_epi32(_mm256_loadu_si256(from));
}

NNK_INLINE __m128i avx512_narrow_u8(vi32 a) {
  return _mm512_cvtusepi32_epi8((__m512i)vi_max(a, vi_splat(0)));
}
NNK_INLINE void vi_store_u8(void *to, vi32 a) { _mm_storeu_si128(to, avx512_narrow_u8(a)); }
NNK_INLINE void vi_store_i16(void *to, vi32 a) {
  _mm256_storeu_si256(to, _mm512_cvtsepi32_epi16((__m512i)a));
}
NNK_INLINE void vi_store_u8x4(void *to, vi32 a, vi32 b, vi32 c, vi32 d) {
  __m512i bytes = _mm512_packus_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b),
                                      _mm512_packs_epi32((__m512i)c, (__m512i)d));
  // Packing works within quarters.
  vi32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  vi_store(to, (vi32)_mm512_permutexvar_epi32((__m512i)order, bytes));
}

NNK_INLINE uint16_t avx512_first(int count) { return (uint16_t)((1U << count) - 1); }

NNK_INLINE vf32 vf_load_part(const void *from, int count) {
  return _mm512_maskz_loadu_ps(avx512_first(count), from);
}
NNK_INLINE void vf_store_part(void *to, vf32 a, int count) {
  _mm512_mask_storeu_ps(to, avx512_first(count), a);
}
NNK_INLINE vi32 vi_load_u8_part(const void *from, int count) {
  return (vi32)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(avx512_first(count), from));
}
NNK_INLINE void vi_store_u8_part(void *to, vi32 a, int count) {
  _mm_mask_storeu_epi8(to, avx512_first(count), avx512_narrow_u8(a));
}
NNK_INLINE vi32 vi_load_i16_part(const void *from, int count) {
  return (vi32)_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(avx512_first(count), from));
}
NNK_INLINE void vi_store_i16_part(void *to, vi32 a, int count) {
  _mm256_mask_storeu_epi16(to, avx512_first(count), _mm512_cvtsepi32_epi16((__m512i)a));
}

NNK_INLINE vf64 vf_widen(vf32 a, int half) {
  return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(a, 1) : _mm512_castps512_ps256(a));
}
NNK_INLINE vf32 vf_narrow(const vf64 *halves) {
  __m512 low = _mm512_castps256_ps512(_mm512_cvtpd_ps(halves[0]));
  return _mm512_insertf32x8(low, _mm512_cvtpd_ps(halves[1]), 1);
}

NNK_INLINE void vf_stream(void *to, vf32 a) { _mm512_stream_ps(to, a); }
NNK_INLINE void vf_stream_end(void) { _mm_sfence(); }

#ifdef NNK_SIMDE
// The sum wraps, as the instruction's does.
#define AVX512_DOT(name, sum, a, b) ((vu32)(sum) + (vu32)name((__m512i)(vi32){0}, a, b))
#else
#define AVX512_DOT(name, sum, a, b) name((__m512i)(sum), a, b)
#endif
NNK_INLINE vi32 vi_dot_u8_i8(vi32 sum, vi32 a, vi32 b) {
  return (vi32)AVX512_DOT(_mm512_dpbusd_epi32, sum, (__m512i)a, (__m512i)b);
}
NNK_INLINE vi32 vi_dot_i16_i16(vi32 sum, vi32 a, vi32 b) {
  return (vi32)AVX512_DOT(_mm512_dpwssd_epi32, sum, (__m512i)a, (__m512i)b);
}
#endif
