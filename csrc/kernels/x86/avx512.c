// The kernels for AVX-512.
#include "kernels/x86/avx512.h"

#include "kernels/dispatch.h"
#include "kernels/x86/cpu.h"

#if NNK_BUILD_X86
#include "kernels/rows/template.h"

// Ice Lake makes two products a cycle but little more than one load, so wide tiles are best.
#define PIXELS 8
#define VECTORS 4
#define MOST_SUMS 24
#define CACHED_BYTES (384 << 10)
#define WORD_DEPTH 2
#define WORD_CYCLES 0.5
#define dot_words vi_dot_i16_i16
#define BYTE_CENTRE 0
#define dot_bytes vi_dot_u8_i8
#define QUADS

NNK_INLINE vi32 pair_u8(const void *from, const void *below) {
  return vi_load_u8(from) | vi_load_u8(below) << 16;
}

#define X86(name) _mm512_##name
#define X86_BITS __m512i
NNK_INLINE void store_unpacked(void *to, const __m512i *bytes) {
  vi32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  vi_store(to, (vi32)_mm512_permutexvar_epi32((__m512i)order, *bytes));
}
#include "kernels/x86/conv_requantize.h"

// gcc 12 converts a vector in two halves.
#ifndef NNK_SIMDE
#define OWN_WIDEN
#define widen(from) ((vu16)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)(from))))

#define OWN_COPY_PART
NNK_INLINE void copy_part(void *to, const void *from, int width, int count) {
  uint64_t mask = (UINT64_C(1) << count) - 1;
  if (width == 16) _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm_loadu_si128(from));
  if (width == 32) _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm256_loadu_si256(from));
  if (width > 32) _mm512_mask_storeu_epi8(to, mask, _mm512_loadu_si512(from));
}
#endif

#include "kernels/conv/templates/all.h"
// This builds on it.
#include "kernels/conv/fast/slide_loop.h"

static bool cpu_has(void) { return nnk_x86_has(NNK_ISA_AVX512); }

const nnk_isa_kernels nnk_kernels_avx512 = {.cpu_has = cpu_has,
                                            .has_spare_pipelines = nnk_x86_is_amd,
                                            .rows = &nnk_rows_avx512,
                                            .conv = &MICROKERNELS,
                                            .fast_paths = {&SLIDE_PATH}};
#else
const nnk_isa_kernels nnk_kernels_avx512 = {0};
#endif
