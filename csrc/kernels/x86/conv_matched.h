// The sweep over matched weights (kernels/conv/matched.h), for template.h on AVX2. Two vectors of
// sums take seven instructions for 64 products, where words take eight.
#pragma once

NNK_INLINE void add_matched(vi32 *sums, const unsigned char *const *from, ptrdiff_t offset,
                            const nnk_matched_step *step, int pixels, int vectors) {
  vi32 order = vi_load(step->inputs), weights[2], factors[2];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) {
    weights[v] = vi_load(step->weights[v]);
    factors[v] = vi_load(step->factors[v]);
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
                                 nnk_steps steps, int pixels, int vectors, nnk_fetcher *fetch) {
  (void)fetch;
  NNK_UNROLL
  for (int i = 0; i < pixels * vectors; i++) sums[i] = vi_load(bias + i % vectors * VECTOR_BYTES);
  const nnk_matched_step *step = (const void *)packed;
  const int32_t *offset = steps.offsets, *end = offset + (steps.count & -2);
  do {
    add_matched(sums, from, offset[0], step++, pixels, vectors);
    add_matched(sums, from, offset[1], step++, pixels, vectors);
  } while ((offset += 2) != end);
  if (__builtin_expect(steps.count % 2 != 0, 0))
    add_matched(sums, from, *end, step, pixels, vectors);
}
