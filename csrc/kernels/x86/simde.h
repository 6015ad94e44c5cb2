// For tests only: AVX-512 on a CPU that has just AVX2. Build everything with
// -DNNK_SIMDE -mavx2 -mfma -mf16c -Wno-psabi. The intrinsics that SIMDe 0.7 lacks are written out
// here from Intel's descriptions.
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// Defines `name`, whose result's lane i is `value`, an expression in in[i].
#define NNK_EMULATE_CONVERSION(name, result, to, argument, from, value) \
  static inline result emulated##name(argument a) {                     \
    from in[16];                                                        \
    to out[16];                                                         \
    result converted;                                                   \
    memcpy(in, &a, sizeof in);                                          \
    for (int i = 0; i < 16; i++) out[i] = (to)(value);                  \
    memcpy(&converted, out, sizeof out);                                \
    return converted;                                                   \
  }

#define NNK_EMULATE_MASKED(load, store, vector, size)                                            \
  static inline vector emulated##load(uint16_t mask, const void *from) {                         \
    vector a = {0};                                                                              \
    for (size_t i = 0; i < 16; i++)                                                              \
      if (mask >> i & 1) memcpy((char *)&a + i * (size), (const char *)from + i * (size), size); \
    return a;                                                                                    \
  }                                                                                              \
  static inline void emulated##store(void *to, uint16_t mask, vector a) {                        \
    for (size_t i = 0; i < 16; i++)                                                              \
      if (mask >> i & 1) memcpy((char *)to + i * (size), (const char *)&a + i * (size), size);   \
  }

// clang-format off
NNK_EMULATE_CONVERSION(_cvtps_epi32, __m512i, int32_t, __m512, float, _mm_cvtss_si32(_mm_set_ss(in[i])))
NNK_EMULATE_CONVERSION(_cvtepu8_epi32, __m512i, int32_t, __m128i, uint8_t, in[i])
NNK_EMULATE_CONVERSION(_cvtepi8_epi32, __m512i, int32_t, __m128i, int8_t, in[i])
NNK_EMULATE_CONVERSION(_cvtepu16_epi32, __m512i, int32_t, __m256i, uint16_t, in[i])
NNK_EMULATE_CONVERSION(_cvtepi16_epi32, __m512i, int32_t, __m256i, int16_t, in[i])
NNK_EMULATE_CONVERSION(_cvtusepi32_epi8, __m128i, uint8_t, __m512i, uint32_t, in[i] < 255 ? in[i] : 255)
NNK_EMULATE_MASKED(_maskz_loadu_ps, _mask_storeu_ps, __m512, 4)
NNK_EMULATE_MASKED(_maskz_loadu_epi16, _mask_storeu_epi16, __m256i, 2)
NNK_EMULATE_MASKED(_maskz_loadu_epi8, _mask_storeu_epi8, __m128i, 1)
// clang-format on

#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtepi16_epi32 emulated_cvtepi16_epi32
#define _mm512_cvtusepi32_epi8 emulated_cvtusepi32_epi8
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm256_maskz_loadu_epi16 emulated_maskz_loadu_epi16
#define _mm256_mask_storeu_epi16 emulated_mask_storeu_epi16
#define _mm_maskz_loadu_epi8 emulated_maskz_loadu_epi8
#define _mm_mask_storeu_epi8 emulated_mask_storeu_epi8
#define _mm512_cvtps_pd(a) __builtin_convertvector(a, __m512d)
#define _mm512_cvtpd_ps(a) __builtin_convertvector(a, __m256)
#define _mm512_extractf32x8_ps(a, half) ((__m256)_mm512_extracti64x4_epi64((__m512i)(a), half))
#define _mm512_stream_ps _mm512_store_ps
