// From sums to stored results, for all.h.
#pragma once

NNK_INLINE vf32 clamp_reals(vf32 value, nnk_sum_bounds bounds) {
  return vf_min(vf_splat(bounds.high), vf_max(vf_splat(bounds.low), value));
}

NNK_INLINE vf32 load_as_reals(const unsigned char *sums, bool real_sums) {
  return real_sums ? vf_load(sums) : vf_from_int(vi_load(sums));
}

// Clamping first gives the same result as clamping last, since the bounds are whole.
NNK_INLINE vi32 requantize(vf32 value, const nnk_ending *ending) {
  vf32 low = vf_splat(ending->bounds.low - (float)ending->zero_point);
  vf32 high = vf_splat(ending->bounds.high - (float)ending->zero_point);
  return vf_round(vf_min(vf_max(value, low), high)) + ending->zero_point;
}

// Stores four vectors as bytes. The values are within the range of an int32.
#ifndef OWN_REQUANTIZE
NNK_INLINE void requantize_4(void *to, const vf32 *values, const nnk_ending *ending) {
  vi32 whole[4];
  NNK_UNROLL
  for (int i = 0; i < 4; i++) whole[i] = requantize(values[i], ending);
  vi_store_u8x4(to, whole[0], whole[1], whole[2], whole[3]);
}
#endif

// How many pixels of a row may be stored `width` channels wide: where pixels have no gaps between
// them, the next one overwrites the excess.
NNK_INLINE int64_t whole_pixels(const nnk_finish_args *args, int64_t channels, int size,
                                int width) {
  if (channels >= width) return args->pixels;
  return args->to_stride == channels * size ? args->pixels - (width - 1) / (int)channels : 0;
}

// Bytes are packed four vectors at a time: `vectors` from each of 4 / `vectors` pixels.
NNK_INLINE void requantize_pixels(const nnk_finish_args *args, const unsigned char *sums,
                                  const vf32 *scale, int vectors, unsigned char *bytes) {
  vf32 values[4];
  NNK_UNROLL
  for (int i = 0; i < 4; i++) {
    vi32 sum = vi_load(sums + i / vectors * args->sums_stride + i % vectors * VECTOR_BYTES);
    values[i] = vf_from_int(sum) * scale[i % vectors];
  }
  requantize_4(bytes, values, &args->ending);
}

NNK_INLINE void finish_bytes_of(nnk_finish_args args, int64_t first, int vectors) {
  int together = 4 / vectors;
  int width = vectors * NNK_LANES;
  int64_t channels = args.channels - first;
  int64_t whole = whole_pixels(&args, channels, 1, width);
  vf32 scale[4];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) scale[v] = vf_load(args.scale + first + v * NNK_LANES);
  for (int64_t row = 0; row < args.rows; row++) {
    const unsigned char *sums = args.sums + row * args.sums_row_stride + 4 * first;
    unsigned char *to = args.to + row * args.to_row_stride + first;
    int64_t p = 0;
    for (; p + together <= whole; p += together) {
      unsigned char bytes[4 * NNK_LANES];
      requantize_pixels(&args, sums + p * args.sums_stride, scale, vectors, bytes);
      NNK_UNROLL
      for (int i = 0; i < together; i++)
        memcpy(to + (p + i) * args.to_stride, bytes + i * width, width);
    }
    for (; p < args.pixels; p += together) {
      unsigned char bytes[4 * NNK_LANES];
      requantize_pixels(&args, sums + p * args.sums_stride, scale, vectors, bytes);
      for (int i = 0; i < together && p + i < args.pixels; i++) {
        size_t count = (size_t)channels < (size_t)width ? (size_t)channels : (size_t)width;
        nnk_copy_few(to + (p + i) * args.to_stride, bytes + i * width, count);
      }
    }
  }
}

NNK_INLINE void finish_bytes(const nnk_finish_args *args) {
  for (int64_t c = 0; c < args->channels; c += 4 * NNK_LANES) {
    if (2 * NNK_LANES < WIDEST_BLOCK && args->channels - c > 2 * NNK_LANES) {
      finish_bytes_of(*args, c, 4);
    } else if (args->channels - c > NNK_LANES) {
      finish_bytes_of(*args, c, 2);
    } else {
      finish_bytes_of(*args, c, 1);
    }
  }
}

NNK_INLINE void finish_vector(const nnk_finish_args *args, int64_t pixel, int64_t channel,
                              int count, nnk_dtype dtype, bool real_sums, bool scales) {
  vf32 value = load_as_reals(args->sums + pixel * args->sums_stride + 4 * channel, real_sums);
  if (scales) value *= vf_load(args->scale + channel);
  unsigned char *to = args->to + pixel * args->to_stride;
  if (dtype == NNK_F32) {
    vf_store_part(to + 4 * channel, clamp_reals(value, args->ending.bounds), count);
    return;
  }
  vi32 whole = requantize(value, &args->ending);
  if (dtype == NNK_U8) {
    vi_store_u8_part(to + channel, whole, count);
  } else {
    vi_store_i16_part(to + 2 * channel, whole, count);
  }
}

NNK_INLINE void finish_narrow_row(const nnk_finish_args *args, nnk_dtype dtype, bool real_sums,
                                  bool scales) {
  int size = dtype == NNK_F32 ? 4 : dtype == NNK_I16 ? 2 : 1;
  int64_t whole = whole_pixels(args, args->channels, size, NNK_LANES);
  for (int64_t p = 0; p < whole; p++)
    finish_vector(args, p, 0, NNK_LANES, dtype, real_sums, scales);
  for (int64_t p = nnk_max(whole, 0); p < args->pixels; p++) {
    finish_vector(args, p, 0, (int)args->channels, dtype, real_sums, scales);
  }
}

// The last vector of a pixel moves back to overlap the one before it.
NNK_INLINE void finish_row(const nnk_finish_args *args, nnk_dtype dtype, bool real_sums,
                           bool scales) {
  int64_t last = args->channels - NNK_LANES;
  for (int64_t p = 0; p < args->pixels; p++) {
#pragma GCC unroll 3
    for (int64_t c = 0; c < WIDEST_BLOCK - NNK_LANES; c += NNK_LANES) {
      if (c >= last) break;
      finish_vector(args, p, c, NNK_LANES, dtype, real_sums, scales);
    }
    finish_vector(args, p, last, NNK_LANES, dtype, real_sums, scales);
  }
}

NNK_INLINE void finish_each(nnk_finish_args args, nnk_dtype dtype, bool real_sums, bool scales) {
  for (;; args.sums += args.sums_row_stride, args.to += args.to_row_stride) {
    if (NNK_LANES > 1 && args.channels < NNK_LANES) {
      finish_narrow_row(&args, dtype, real_sums, scales);
    } else {
      finish_row(&args, dtype, real_sums, scales);
    }
    if (--args.rows == 0) return;
  }
}

NNK_INLINE void add_floored_to(nnk_floor_args args, const unsigned char *before,
                               ptrdiff_t before_stride) {
  for (ptrdiff_t channel = 0; channel < 4 * args.channels; channel += VECTOR_BYTES) {
#pragma GCC unroll 4
    for (int64_t p = 0; p < args.pixels; p++) {
      ptrdiff_t at = p * args.stride + channel;
      vu32 floored = (vu32)(vi_load(args.segment + at) & args.mask);
      vu32 so_far = (vu32)vi_load(before + p * before_stride + channel);
      vi_store(args.sums + at, (vi32)(so_far + floored));
    }
  }
}

NNK_KERNEL void add_floored(const nnk_floor_args *args) {
  if (args->bias)
    add_floored_to(*args, args->bias, 0);
  else
    add_floored_to(*args, args->sums, args->stride);
}

NNK_KERNEL bool scales_shrink(const float *scale, int64_t channels) {
  vi32 small = vi_splat(-1);
  for (int64_t c = 0; c < channels; c += NNK_LANES) {
    small &= vf_less(vf_abs(vf_load(scale + c)), vf_splat(1));
  }
  return !vi_any(~small);
}

NNK_KERNEL void finish(const nnk_finish_args *args) {
  nnk_dtype dtype = args->ending.dtype;
  if (!args->scale) {
    finish_each(*args, NNK_F32, true, false);
  } else if (dtype == NNK_U8 && !args->real_sums && scales_shrink(args->scale, args->channels)) {
    finish_bytes(args);
  } else if (dtype == NNK_F32 && !args->real_sums) {
    finish_each(*args, NNK_F32, false, true);
  } else {
    finish_each(*args, dtype, args->real_sums, true);
  }
}
