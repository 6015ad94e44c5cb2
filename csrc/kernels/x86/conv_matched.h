// The sweep over matched weights (kernels/conv/matched.h), for template.h on AVX2. Two vectors of
// sums take seven instructions for 64 products, where words take eight.
#pragma once

NNK_INLINE void sum_tile_matched(vi32 *sums, const unsigned char *const *from,
                                 const unsigned char *bias, const unsigned char *packed,
                                 nnk_steps steps, int pixels, int vectors, nnk_fetcher *fetch) {
  (void)fetch;
  NNK_UNROLL
  for (int i = 0; i < pixels * vectors; i++) sums[i] = vi_load(bias + i % vectors * VECTOR_BYTES);
  const nnk_matched_step *step = (const void *)packed;
  const int32_t *offset = steps.offsets, *end = offset + steps.count;
  do {
    vi32 order = vi_load(step->inputs), weights[2], factors[2];
    NNK_UNROLL
    for (int v = 0; v < vectors; v++) {
      weights[v] = vi_load(step->weights[v]);
      factors[v] = vi_load(step->factors[v]);
    }
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) {
      const void *window = from[p] + *offset;
      __m256i pairs =
          _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(window)), (__m256i)order);
      __m256i words[2];
      NNK_UNROLL
      for (int v = 0; v < vectors; v++) words[v] = _mm256_maddubs_epi16(pairs, (__m256i)weights[v]);
      NNK_UNROLL
      for (int v = 0; v < vectors; v++) {
        vu32 products = (vu32)_mm256_madd_epi16(words[v], (__m256i)factors[v]);
        sums[p * vectors + v] = (vi32)((vu32)sums[p * vectors + v] + products);
        KEEP_IN_REGISTER(sums[p * vectors + v]);
      }
    }
    step++;
  } while (++offset != end);
}
