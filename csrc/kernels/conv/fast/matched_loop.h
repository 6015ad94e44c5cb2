// The inner loop of matched.h, on AVX2. Two vectors of sums take seven instructions for 64
// products, where words take eight.
#pragma once

#include "kernels/conv/fast/matched.h"

NNK_INLINE void add_matched(vi32 *sums, const unsigned char *const *from, ptrdiff_t offset,
                            const nnk_matched_iteration *iteration, int pixels, int vectors) {
  vi32 order = vi_load(iteration->inputs), weights[2], factors[2];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) {
    weights[v] = vi_load(iteration->weights[v]);
    factors[v] = vi_load(iteration->factors[v]);
    KEEP_IN_REGISTER(factors[v]);
  }
  NNK_UNROLL
  for (int p = 0; p < pixels; p++, sums += vectors) {
    __m256i window = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(from[p] + offset)));
    __m256i pairs = _mm256_shuffle_epi8(window, (__m256i)order), words[2];
    NNK_UNROLL
    for (int v = 0; v < vectors; v++) {
      words[v] = _mm256_maddubs_epi16(pairs, (__m256i)weights[v]);
      KEEP_IN_REGISTER(words[v]);
    }
    NNK_UNROLL
    for (int v = 0; v < vectors; v++)
      sums[v] = (vi32)((vu32)sums[v] + (vu32)_mm256_madd_epi16(words[v], (__m256i)factors[v]));
    NNK_UNROLL
    for (int v = 0; v < vectors; v++) __asm__ volatile("" : "+x"(sums[v]));  // in this order
  }
}

NNK_INLINE void sum_tile_matched(vi32 *sums, const unsigned char *const *from,
                                 const unsigned char *bias, const unsigned char *packed,
                                 nnk_iterations iterations, int pixels, int vectors,
                                 nnk_fetcher *fetch) {
  (void)fetch;
  NNK_UNROLL
  for (int i = 0; i < pixels * vectors; i++) sums[i] = vi_load(bias + i % vectors * VECTOR_BYTES);
  const nnk_matched_iteration *iteration = (const void *)packed;
  const int32_t *offset = iterations.offsets, *end = offset + (iterations.count & -2);
  do {
    add_matched(sums, from, offset[0], iteration++, pixels, vectors);
    add_matched(sums, from, offset[1], iteration++, pixels, vectors);
  } while ((offset += 2) != end);
  if (__builtin_expect(iterations.count % 2 != 0, 0))
    add_matched(sums, from, *end, iteration, pixels, vectors);
}

// The rest of the sweep is that of any integer arithmetic, in tiles of four pixels.
#undef SWEEP_PIXELS
#define SWEEP_PIXELS(vectors) 4
#define NAMED(name) name##_matched
#define REAL 0
#define SUMS vi32
#define UNIT 4
#include "kernels/conv/templates/sweep.h"
#undef NAMED
#undef REAL
#undef SUMS
#undef UNIT
#undef SWEEP_PIXELS
#define SWEEP_PIXELS TILE_PIXELS

static bool run_matched(const nnk_fast_args *group) {
  return nnk_run_matched(group, sweep_matched);
}

static const nnk_fast_path MATCHED_PATH = {.suits = nnk_suits_matched,
                                           .run = run_matched,
                                           .weights_bytes = nnk_matched_bytes,
                                           .pack = nnk_pack_matched};
