// 3x3 depthwise convolution of uint8, in blocks of two rows, where WORD_DEPTH is 2. blocks.c packs
// the weights.
#pragma once

NNK_INLINE vi32 add_pair(vi32 sum, vi32 pair, const unsigned char *weights, int index) {
  return dot_stored_words(sum, pair, weights + (2 + index) * VECTOR_BYTES);
}

// Two columns of input end the sums of one 2x2 block, and start those of the next. The middle rows
// are paired in each column, and the outer rows each along itself, so nine taps take five products.
NNK_INLINE void add_columns(const nnk_blocks_args *args, const unsigned char *weights, ptrdiff_t at,
                            vi32 *started, vi32 *ended) {
  const unsigned char *const *rows = args->rows;
  ptrdiff_t next = at + args->from_stride;
  vi32 left = pair_u8(rows[1] + at, rows[2] + at), right = pair_u8(rows[1] + next, rows[2] + next);
  vi32 bias = vi_load(weights);
  NNK_UNROLL
  for (int row = 0; row < 2; row++, weights += 7 * VECTOR_BYTES, started += 2, ended += 2) {
    vi32 outer = pair_u8(rows[3 * row] + at, rows[3 * row] + next);
    ended[0] = add_pair(add_pair(started[0], left, weights, 2), outer, weights, 4);
    ended[1] = add_pair(add_pair(started[1], left, weights, 1), right, weights, 2);
    ended[1] = add_pair(ended[1], outer, weights, 6);
    started[0] = add_pair(add_pair(bias, left, weights, 0), right, weights, 1);
    started[0] = add_pair(started[0], outer, weights, 3);
    started[1] = add_pair(add_pair(bias, right, weights, 0), outer, weights, 5);
  }
}

// The next block of one vector of channels, scaled.
NNK_INLINE void next_block(const nnk_blocks_args *args, const unsigned char *weights,
                           ptrdiff_t from, vi32 *started, vf32 *values) {
  vi32 ended[4];
  weights = afresh(weights);
  add_columns(args, weights, from, started, ended);
  NNK_UNROLL
  for (int i = 0; i < 4; i++) values[i] = vf_from_int(ended[i]) * vf_load(weights + VECTOR_BYTES);
}

NNK_INLINE unsigned char *place_in_block(const nnk_blocks_args *args, ptrdiff_t to, int index) {
  return args->to[index / 2] + to + index % 2 * args->to_stride;
}

NNK_INLINE void store_byte_block(const nnk_blocks_args *args, ptrdiff_t to,
                                 const packed_4 *waiting) {
  unsigned char bytes[4 * NNK_LANES];
  store_unpacked(bytes, waiting);
  NNK_UNROLL
  for (int i = 0; i < 4; i++) memcpy(place_in_block(args, to, i), bytes + i * NNK_LANES, NNK_LANES);
}

// One vector of channels along an even number of pixels. Bytes are stored a turn late.
NNK_INLINE void byte_blocks(const nnk_blocks_args *args, const unsigned char *weights,
                            int64_t channel, nnk_span pixels, bool to_bytes) {
  ptrdiff_t from = pixels.begin * args->from_stride + channel, advance = 2 * args->from_stride;
  ptrdiff_t to = pixels.begin * args->to_stride + channel * (to_bytes ? 1 : 4);
  vi32 started[4] = {0};
  vf32 values[4];
  next_block(args, weights, from, started, values);
  if (to_bytes) {
    next_block(args, weights, from += advance, started, values);
    packed_4 waiting = pack_4(values, &args->ending);
    for (int64_t left = nnk_length(pixels) - 2; left; left -= 2, to += 2 * args->to_stride) {
      next_block(args, weights, from += advance, started, values);
      store_byte_block(args, to, &waiting);
      waiting = pack_4(values, &args->ending);
    }
    store_byte_block(args, to, &waiting);
    return;
  }
  for (int64_t left = nnk_length(pixels); left; left -= 2, to += 2 * args->to_stride) {
    next_block(args, weights, from += advance, started, values);
    clamp_vectors(values, 4, &args->ending);
    NNK_UNROLL
    for (int i = 0; i < 4; i++) vf_store(place_in_block(args, to, i), values[i]);
  }
}

// Moves on to the next even number of pixels, if any are left. Runs are short enough to stay in the
// L1 cache from one vector of channels to the next.
NNK_INLINE bool next_run(const nnk_blocks_args *args, nnk_span *pixels) {
  if (pixels->end == args->pixels) return false;
  int64_t most =
      args->channels > NNK_BLOCKS_MANY_CHANNELS ? NNK_BLOCKS_SHORT_RUN : NNK_BLOCKS_LONG_RUN;
  pixels->begin = nnk_min(pixels->end, args->pixels - 2);  // an odd last pixel moves back
  pixels->end = pixels->begin + nnk_min(most, (args->pixels - pixels->begin) & -2);
  return true;
}

NNK_KERNEL void blocks_words(const nnk_blocks_args *restrict args) {
  int64_t last = args->channels - NNK_LANES;
  for (nnk_span pixels = {0, 0}; next_run(args, &pixels);) {
    const unsigned char *weights = args->weights;
    for (int64_t c = 0; c < args->channels; c += NNK_LANES) {
      if (args->ending.dtype == NNK_U8) {
        byte_blocks(args, weights, nnk_min(c, last), pixels, true);
      } else {
        byte_blocks(args, weights, nnk_min(c, last), pixels, false);
      }
      weights += NNK_WORD_BLOCK_VECTORS * VECTOR_BYTES;
    }
  }
}
