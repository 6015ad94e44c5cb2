// From sums to stored results, for template.h.
#pragma once

NNK_INLINE vf32 load_as_reals(const unsigned char *sums, bool real_sums) {
  return real_sums ? vf_load(sums) : vf_from_int(vi_load(sums));
}

// Clamping first gives the same result as clamping last, since the bounds are whole.
NNK_INLINE vi32 requantize(vf32 value, nnk_bounds bounds, int32_t zero_point) {
  vf32 low = vf_splat(bounds.low - (float)zero_point);
  vf32 high = vf_splat(bounds.high - (float)zero_point);
  return vf_round(vf_min(vf_max(value, low), high)) + zero_point;
}

#ifndef OWN_REQUANTIZE
NNK_INLINE void requantize_4(void *to, const vf32 *values, nnk_bounds bounds, int32_t zero_point) {
  vi32 whole[4];
  NNK_UNROLL
  for (int i = 0; i < 4; i++) whole[i] = requantize(values[i], bounds, zero_point);
  vi_store_u8x4(to, whole[0], whole[1], whole[2], whole[3]);
}
#endif

// Bytes are packed four vectors at a time: `vectors` from each of 4 / `vectors` pixels.
NNK_INLINE void finish_bytes_of(nnk_finish_job job, int vectors, int64_t channels) {
  int together = 4 / vectors;
  vf32 scale[4];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) scale[v] = vf_load(job.scale + v * NNK_LANES);
  for (int64_t p = 0; p < job.pixels; p += together) {
    vf32 values[4];
    NNK_UNROLL
    for (int i = 0; i < 4; i++) {
      ptrdiff_t at = (p + i / vectors) * NNK_BLOCK_BYTES + i % vectors * VECTOR_BYTES;
      values[i] = vf_from_int(vi_load(job.sums + at)) * scale[i % vectors];
    }
    unsigned char bytes[4 * NNK_LANES];
    requantize_4(bytes, values, job.bounds, job.format.zero_point);
    NNK_UNROLL
    for (int i = 0; i < together; i++) {
      if (i && p + i >= job.pixels) break;
      unsigned char *to = job.to + (p + i) * job.to_stride;
      if (channels == vectors * NNK_LANES) {
        memcpy(to, bytes + i * vectors * NNK_LANES, (size_t)vectors * NNK_LANES);
      } else {
        nnk_copy_few(to, bytes + i * vectors * NNK_LANES, (size_t)channels % (vectors * NNK_LANES));
      }
    }
  }
}

NNK_INLINE void finish_bytes(nnk_finish_job job) {
  for (int64_t left = job.channels; left > 0; left -= 4 * NNK_LANES) {
    if (left >= 4 * NNK_LANES) {
      finish_bytes_of(job, 4, 4 * NNK_LANES);
    } else if (left > 2 * NNK_LANES) {
      finish_bytes_of(job, 4, left);
    } else if (left == 2 * NNK_LANES) {
      finish_bytes_of(job, 2, 2 * NNK_LANES);
    } else if (left > NNK_LANES) {
      finish_bytes_of(job, 2, left);
    } else {
      finish_bytes_of(job, 1, left);
    }
    if (left <= 4 * NNK_LANES) return;
    job.sums += 4 * VECTOR_BYTES;
    job.scale += 4 * NNK_LANES;
    job.to += 4 * NNK_LANES;
  }
}

NNK_INLINE void finish_vector(const nnk_finish_job *job, int64_t pixel, int64_t channel, int count,
                              nnk_dtype dtype, bool real_sums, bool scales) {
  vf32 value = load_as_reals(job->sums + pixel * NNK_BLOCK_BYTES + 4 * channel, real_sums);
  if (scales) value *= vf_load(job->scale + channel);
  unsigned char *to = job->to + pixel * job->to_stride;
  if (dtype == NNK_F32) {
    vf_store_part(to + 4 * channel, clamp_reals(value, job->bounds), count);
    return;
  }
  vi32 whole = requantize(value, job->bounds, job->format.zero_point);
  if (dtype == NNK_U8) {
    vi_store_u8_part(to + channel, whole, count);
  } else {
    vi_store_i16_part(to + 2 * channel, whole, count);
  }
}

// The last vector of a pixel steps back to overlap the one before it.
NNK_INLINE void finish_each(nnk_finish_job job, nnk_dtype dtype, bool real_sums, bool scales) {
  int64_t last = job.channels - NNK_LANES;
  for (int64_t p = 0; last < 0 && p < job.pixels; p++) {
    finish_vector(&job, p, 0, (int)job.channels, dtype, real_sums, scales);
  }
  for (int64_t p = 0; last >= 0 && p < job.pixels; p++) {
    _Pragma("GCC unroll 4") for (int64_t c = 0; c < NNK_BLOCK - NNK_LANES; c += NNK_LANES) {
      if (c >= last) break;
      finish_vector(&job, p, c, NNK_LANES, dtype, real_sums, scales);
    }
    finish_vector(&job, p, last, NNK_LANES, dtype, real_sums, scales);
  }
}

NNK_KERNEL void finish(const nnk_finish_job *job) {
  nnk_dtype dtype = job->format.dtype;
  if (!job->scale) {
    finish_each(*job, NNK_F32, true, false);
  } else if (dtype == NNK_U8 && !job->real_sums) {
    finish_bytes(*job);
  } else if (dtype == NNK_F32 && !job->real_sums) {
    finish_each(*job, NNK_F32, false, true);
  } else {
    finish_each(*job, dtype, job->real_sums, true);
  }
}
