// 3x3 depthwise convolution in blocks of two rows, for template.h. blocks.c packs the weights.
#pragma once

// One vector of channels at 2 x NNK_BLOCK_COLUMNS outputs. Each input is loaded once.
NNK_INLINE void real_block(const nnk_blocks_job *job, const unsigned char *weights, ptrdiff_t from,
                           ptrdiff_t to) {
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
    const unsigned char *next = job->rows[row] + from;
    NNK_UNROLL
    for (int x = 0; x < NNK_BLOCK_COLUMNS + 2; x++) {
      if (x && x % 3 == 0) next = opaque(next) + 3 * job->from_stride;
      vf32 input = vf_load(next + x % 3 * job->from_stride);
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
  clamp_vectors(sums, 2 * NNK_BLOCK_COLUMNS, &job->ending);
  NNK_UNROLL
  for (int row = 0; row < 2; row++) {
    unsigned char *next = (unsigned char *)opaque(job->to[row] + to);
    NNK_UNROLL
    for (int x = 0; x < NNK_BLOCK_COLUMNS; x++)
      vf_store(next + x * job->to_stride, sums[row * NNK_BLOCK_COLUMNS + x]);
  }
}

NNK_KERNEL void blocks_reals(const nnk_blocks_job *restrict job) {
  ptrdiff_t last = 4 * (job->channels - NNK_LANES);
  for (int64_t next = 0; next < job->pixels; next += NNK_BLOCK_COLUMNS) {
    int64_t x = nnk_min(next, job->pixels - NNK_BLOCK_COLUMNS);
    const unsigned char *weights = job->weights;
    for (ptrdiff_t at = 0; at < last + VECTOR_BYTES; at += VECTOR_BYTES) {
      ptrdiff_t channel = nnk_min(at, last);
      real_block(job, weights, x * job->from_stride + channel, x * job->to_stride + channel);
      weights += NNK_REAL_BLOCK_VECTORS * VECTOR_BYTES;
    }
  }
}

#if WORD_DEPTH == 2
NNK_INLINE vi32 add_pair(vi32 sum, vi32 pair, const unsigned char *weights, int index) {
  return dot_stored_words(sum, pair, weights + (2 + index) * VECTOR_BYTES);
}

// Two columns of input end the sums of one 2x2 block, and start those of the next. The middle rows
// are paired in each column, and the outer rows each along itself, so nine taps take five products.
NNK_INLINE void add_columns(const nnk_blocks_job *job, const unsigned char *weights, ptrdiff_t at,
                            vi32 *started, vi32 *ended) {
  const unsigned char *const *rows = job->rows;
  ptrdiff_t next = at + job->from_stride;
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
NNK_INLINE void next_block(const nnk_blocks_job *job, const unsigned char *weights, ptrdiff_t from,
                           vi32 *started, vf32 *values) {
  vi32 ended[4];
  weights = afresh(weights);
  add_columns(job, weights, from, started, ended);
  NNK_UNROLL
  for (int i = 0; i < 4; i++) values[i] = vf_from_int(ended[i]) * vf_load(weights + VECTOR_BYTES);
}

NNK_INLINE unsigned char *place_in_block(const nnk_blocks_job *job, ptrdiff_t to, int index) {
  return job->to[index / 2] + to + index % 2 * job->to_stride;
}

NNK_INLINE void store_byte_block(const nnk_blocks_job *job, ptrdiff_t to, const packed_4 *waiting) {
  unsigned char bytes[4 * NNK_LANES];
  store_unpacked(bytes, waiting);
  NNK_UNROLL
  for (int i = 0; i < 4; i++) memcpy(place_in_block(job, to, i), bytes + i * NNK_LANES, NNK_LANES);
}

// One vector of channels along an even number of pixels. Bytes are stored a turn late.
NNK_INLINE void byte_blocks(const nnk_blocks_job *job, const unsigned char *weights,
                            int64_t channel, nnk_span pixels, bool to_bytes) {
  ptrdiff_t from = pixels.begin * job->from_stride + channel, step = 2 * job->from_stride;
  ptrdiff_t to = pixels.begin * job->to_stride + channel * (to_bytes ? 1 : 4);
  vi32 started[4] = {0};
  vf32 values[4];
  next_block(job, weights, from, started, values);
  if (to_bytes) {
    next_block(job, weights, from += step, started, values);
    packed_4 waiting = pack_4(values, &job->ending);
    for (int64_t left = nnk_length(pixels) - 2; left; left -= 2, to += 2 * job->to_stride) {
      next_block(job, weights, from += step, started, values);
      store_byte_block(job, to, &waiting);
      waiting = pack_4(values, &job->ending);
    }
    store_byte_block(job, to, &waiting);
    return;
  }
  for (int64_t left = nnk_length(pixels); left; left -= 2, to += 2 * job->to_stride) {
    next_block(job, weights, from += step, started, values);
    clamp_vectors(values, 4, &job->ending);
    NNK_UNROLL
    for (int i = 0; i < 4; i++) vf_store(place_in_block(job, to, i), values[i]);
  }
}

// Moves on to the next even number of pixels, if any are left. Runs are short enough to stay in the
// L1 cache from one vector of channels to the next.
NNK_INLINE bool next_run(const nnk_blocks_job *job, nnk_span *pixels) {
  if (pixels->end == job->pixels) return false;
  int64_t most = job->channels > 64 ? 16 : 64;
  pixels->begin = nnk_min(pixels->end, job->pixels - 2);  // an odd last pixel steps back
  pixels->end = pixels->begin + nnk_min(most, (job->pixels - pixels->begin) & -2);
  return true;
}

NNK_KERNEL void blocks_words(const nnk_blocks_job *restrict job) {
  int64_t last = job->channels - NNK_LANES;
  for (nnk_span pixels = {0, 0}; next_run(job, &pixels);) {
    const unsigned char *weights = job->weights;
    for (int64_t c = 0; c < job->channels; c += NNK_LANES) {
      if (job->ending.dtype == NNK_U8) {
        byte_blocks(job, weights, nnk_min(c, last), pixels, true);
      } else {
        byte_blocks(job, weights, nnk_min(c, last), pixels, false);
      }
      weights += NNK_WORD_BLOCK_VECTORS * VECTOR_BYTES;
    }
  }
}
#define BLOCKS_WORDS blocks_words
#else
#define BLOCKS_WORDS NULL
#endif
