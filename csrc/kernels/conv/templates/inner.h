// Matrix multiplication for one arithmetic of template.h, when there are too few output channels
// to fill a vector. The lanes run along the sum instead, and are added together at its end.

#if NNK_LANES > 1
#if REAL
typedef float NAMED(four) __attribute__((vector_size(16), aligned(1), may_alias));
#else
typedef uint32_t NAMED(four) __attribute__((vector_size(16), aligned(1), may_alias));
#endif

NNK_INLINE NAMED(four) NAMED(fold)(SUMS sums) {
  union {
    SUMS whole;
    NAMED(four) parts[NNK_LANES / 4];
  } split = {sums};
  NAMED(four) total = split.parts[0];
  NNK_UNROLL
  for (int i = 1; i < NNK_LANES / 4; i++) total += split.parts[i];
  return total;
}

NNK_INLINE NAMED(four) NAMED(add_neighbours)(NAMED(four) a, NAMED(four) b) {
  return (NAMED(four)){a[0], a[2], b[0], b[2]} + (NAMED(four)){a[1], a[3], b[1], b[3]};
}

// `pixels` and `channels` are constants, so that the sums stay in registers.
NNK_INLINE void NAMED(inner_tile)(const nnk_multiply_job *job, int64_t first, int pixels,
                                  int channels) {
  SUMS sums[4][NNK_FEW_CHANNELS] = {0};
  const unsigned char *from[4];
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) from[p] = job->from[first + p];
  const unsigned char *weights = job->weights;
  for (int64_t step = 0; step < job->steps.count; step++) {
    SUMS row[NNK_FEW_CHANNELS];
    NNK_UNROLL
    for (int c = 0; c < channels; c++, weights += NNK_LANES * UNIT) row[c] = NAMED(load)(weights);
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) {
      SUMS input = NAMED(load)(from[p] + job->steps.offsets[step]);
      KEEP_IN_REGISTER(input);
      NNK_UNROLL
      for (int c = 0; c < channels; c++) sums[p][c] = NAMED(dot)(sums[p][c], input, row[c]);
    }
  }
  NAMED(four) bias = *(const NAMED(four) *)job->bias;
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    NAMED(four) low = NAMED(add_neighbours)(NAMED(fold)(sums[p][0]), NAMED(fold)(sums[p][1]));
    NAMED(four) high = NAMED(add_neighbours)(NAMED(fold)(sums[p][2]), NAMED(fold)(sums[p][3]));
    *(NAMED(four) *)job->to[first + p] = NAMED(add_neighbours)(low, high) + bias;
  }
}

NNK_INLINE void NAMED(inner_panel)(const nnk_multiply_job *job, int channels) {
  int pixels = channels == 4 && NNK_VECTOR_REGISTERS == 16 ? 2 : channels == 3 ? 3 : 4;
  for (int64_t p = 0; p < job->pixels; p += pixels) NAMED(inner_tile)(job, p, pixels, channels);
}

NNK_KERNEL void NAMED(inner)(const nnk_multiply_job *job) {
  if (job->vectors == 1) NAMED(inner_panel)(job, 1);
  if (job->vectors == 2) NAMED(inner_panel)(job, 2);
  if (job->vectors == 3) NAMED(inner_panel)(job, 3);
  if (job->vectors == 4) NAMED(inner_panel)(job, 4);
}
#endif
