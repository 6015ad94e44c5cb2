// Depthwise blocks of uint8 by int8, for all.h on AVX-512. A lane holds one channel of a
// block's four rows, a "quad", so nine taps take three products. blocks.c packs the weights.
#pragma once

// Two vectors of channels at each of two columns.
NNK_INLINE void load_quads(const nnk_blocks_args *args, ptrdiff_t at, vi32 *quads) {
  // Unpacking works within quarters, and this order undoes that beforehand.
  const vi32 order = {0, 4, 16, 20, 1, 5, 17, 21, 2, 6, 18, 22, 3, 7, 19, 23};
  __m512i rows[4];
  NNK_UNROLL
  for (int i = 0; i < 4; i++) {
    const void *left = args->rows[i] + at, *right = args->rows[i] + at + args->from_stride;
    rows[i] =
        _mm512_permutex2var_epi32(_mm512_castsi256_si512(_mm256_loadu_si256(left)), (__m512i)order,
                                  _mm512_castsi256_si512(_mm256_loadu_si256(right)));
  }
  __m512i upper = _mm512_unpacklo_epi8(rows[0], rows[1]);
  __m512i lower = _mm512_unpacklo_epi8(rows[2], rows[3]);
  quads[0] = (vi32)_mm512_unpacklo_epi16(upper, lower);
  quads[1] = (vi32)_mm512_unpackhi_epi16(upper, lower);
  upper = _mm512_unpackhi_epi8(rows[0], rows[1]);
  lower = _mm512_unpackhi_epi8(rows[2], rows[3]);
  quads[2] = (vi32)_mm512_unpacklo_epi16(upper, lower);
  quads[3] = (vi32)_mm512_unpackhi_epi16(upper, lower);
}

// Two outputs in one row, from the quads of four columns.
NNK_INLINE void quad_outputs(const nnk_blocks_args *args, const unsigned char *weights,
                             const vi32 *taps, const vi32 *quads, unsigned char *to,
                             bool to_bytes) {
  vf32 values[4];
  NNK_UNROLL
  for (int i = 0; i < 4; i++) {
    vi32 sum = vi_load((const unsigned char *)afresh(weights) + i % 2 * VECTOR_BYTES);
    NNK_UNROLL
    for (int k = 0; k < 3; k++) sum = dot_bytes(sum, quads[i + 2 * k], taps[i % 2 + 2 * k]);
    values[i] = vf_from_int(sum) * vf_load(weights + (2 + i % 2) * VECTOR_BYTES);
  }
  if (to_bytes) {
    unsigned char bytes[4 * NNK_LANES];
    requantize_4(bytes, values, &args->ending);
    memcpy(to, bytes, sizeof bytes / 2);
    memcpy(to + args->to_stride, bytes + sizeof bytes / 2, sizeof bytes / 2);
    return;
  }
  clamp_vectors(values, 4, &args->ending);
  NNK_UNROLL
  for (int i = 0; i < 4; i++)
    vf_store(to + i / 2 * args->to_stride + i % 2 * VECTOR_BYTES, values[i]);
}

// Two vectors of channels along an even number of pixels.
NNK_INLINE void quad_blocks(nnk_blocks_args args, const unsigned char *weights, int64_t channel,
                            nnk_span pixels, bool to_bytes) {
  ptrdiff_t from = pixels.begin * args.from_stride + channel;
  ptrdiff_t to = pixels.begin * args.to_stride + channel * (to_bytes ? 1 : 4);
  vi32 taps[12], quads[8];
  NNK_UNROLL
  for (int i = 0; i < 12; i++) taps[i] = vi_load(weights + (4 + i) * VECTOR_BYTES);
  load_quads(&args, from, quads + 4);
#pragma GCC unroll 2
  for (int64_t left = nnk_length(pixels); left; left -= 2, to += 2 * args.to_stride) {
    NNK_UNROLL
    for (int i = 0; i < 4; i++) quads[i] = quads[i + 4];
    load_quads(&args, from += 2 * args.from_stride, quads + 4);
    quad_outputs(&args, weights, taps, quads, args.to[0] + to, to_bytes);
    quad_outputs(&args, weights, taps + 6, quads, args.to[1] + to, to_bytes);
  }
}

NNK_KERNEL void blocks_bytes(const nnk_blocks_args *restrict args) {
  int64_t last = args->channels - 2 * NNK_LANES;
  for (nnk_span pixels = {0, 0}; next_run(args, &pixels);) {
    const unsigned char *weights = args->weights;
    for (int64_t c = 0; c < args->channels; c += 2 * NNK_LANES) {
      if (args->ending.dtype == NNK_U8) {
        quad_blocks(*args, weights, nnk_min(c, last), pixels, true);
      } else {
        quad_blocks(*args, weights, nnk_min(c, last), pixels, false);
      }
      weights += 2 * NNK_QUAD_BLOCK_VECTORS * VECTOR_BYTES;
    }
  }
}
