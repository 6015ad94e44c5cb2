// 3x3 depthwise convolution of floats, in blocks of two rows. blocks.c packs the weights.
#pragma once

// One vector of channels at 2 x NNK_BLOCK_COLUMNS outputs. Each input is loaded once.
NNK_INLINE void real_block(const nnk_blocks_args *args, const unsigned char *weights,
                           ptrdiff_t from, ptrdiff_t to, bool before, bool after) {
  vf32 sums[2 * NNK_BLOCK_COLUMNS], taps[9];
  NNK_UNROLL
  for (int i = 0; i < 2 * NNK_BLOCK_COLUMNS; i++) sums[i] = vf_load(weights);
  NNK_UNROLL
  for (int row = 0; row < 4; row++) {
    NNK_UNROLL
    for (int k = 3 * row; k < 3 * row + 3; k++) {
      if (row == 3) break;
      taps[k] = vf_load(weights + (1 + k) * VECTOR_BYTES);
      KEEP_IN_REGISTER(taps[k]);
    }
    const unsigned char *next = args->rows[row] + from;  // its second column
    NNK_UNROLL
    for (int x = 0; x < NNK_BLOCK_COLUMNS + 2; x++) {
      if (x == 3) next = opaque(next) + 3 * args->from_stride;
      if ((before && x == 0) || (after && x == NNK_BLOCK_COLUMNS + 1)) continue;
      vf32 input = vf_load(next + (x % 3 - 1) * args->from_stride);
      KEEP_IN_REGISTER(input);
      NNK_UNROLL
      for (int i = 0; i < 2 * NNK_BLOCK_COLUMNS; i++) {
        int ky = row - i / NNK_BLOCK_COLUMNS, kx = x - i % NNK_BLOCK_COLUMNS;
        if (ky < 0 || ky > 2 || kx < 0 || kx > 2) continue;
        sums[i] = vf_madd(input, taps[3 * ky + kx], sums[i]);
        KEEP_IN_REGISTER(sums[i]);
      }
    }
  }
  clamp_vectors(sums, 2 * NNK_BLOCK_COLUMNS, &args->ending);
  NNK_UNROLL
  for (int row = 0; row < 2; row++) {
    unsigned char *next = (unsigned char *)opaque(args->to[row] + to);
    NNK_UNROLL
    for (int x = 0; x < NNK_BLOCK_COLUMNS; x++)
      vf_store(next + x * args->to_stride, sums[row * NNK_BLOCK_COLUMNS + x]);
  }
}

NNK_INLINE void real_blocks_at(const nnk_blocks_args *args, int64_t x, bool before, bool after) {
  ptrdiff_t last = 4 * (args->channels - NNK_LANES);
  ptrdiff_t from = (x + 1 - args->before) * args->from_stride;
  const unsigned char *weights = args->weights;
  for (ptrdiff_t at = 0; at < last + VECTOR_BYTES; at += VECTOR_BYTES) {
    ptrdiff_t channel = nnk_min(at, last);
    real_block(args, weights, from + channel, x * args->to_stride + channel, before, after);
    weights += NNK_REAL_BLOCK_VECTORS * VECTOR_BYTES;
  }
}

NNK_KERNEL void blocks_reals(const nnk_blocks_args *restrict args) {
  int64_t last = args->pixels - NNK_BLOCK_COLUMNS;
  for (int64_t next = 0; next < args->pixels; next += NNK_BLOCK_COLUMNS) {
    int64_t x = nnk_min(next, last);
    if (x == 0 || x == last)
      real_blocks_at(args, x, x == 0 && args->before, x == last && args->after);
    else
      real_blocks_at(args, x, false, false);
  }
}
