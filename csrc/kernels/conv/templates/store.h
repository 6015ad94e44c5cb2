// From a tile of results in registers to the output of a sweep, for all.h. `pixels` and
// `vectors` are constants.
#pragma once

NNK_INLINE void clamp_vectors(vf32 *values, int count, const nnk_ending *ending) {
  if (ending->clamps == NNK_CLAMPS_NOTHING) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) values[i] = vf_max(vf_splat(ending->bounds.low), values[i]);
  if (ending->clamps == NNK_CLAMPS_LOW) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) values[i] = vf_min(vf_splat(ending->bounds.high), values[i]);
}

NNK_INLINE void store_real_tile(const nnk_sweep_args *args, unsigned char *to, vf32 *values,
                                int pixels, int vectors) {
  clamp_vectors(values, pixels * vectors, &args->ending);
  ptrdiff_t stride = args->to_stride;
  int last = args->channels - (vectors - 1) * NNK_LANES;
  if (__builtin_expect(last == NNK_LANES, 1)) {
    NNK_UNROLL
    for (int i = 0; i < pixels * vectors; i++) {
      if (i && i % vectors == 0) to = (unsigned char *)opaque(to) + stride;
      vf_store(to + i % vectors * VECTOR_BYTES, values[i]);
    }
    return;
  }
  NNK_UNROLL
  for (int i = 0; i < pixels * vectors; i++) {
    if (i && i % vectors == 0) to = (unsigned char *)opaque(to) + stride;
    vf_store_part(to + i % vectors * VECTOR_BYTES, values[i],
                  i % vectors == vectors - 1 ? last : NNK_LANES);
  }
}

NNK_INLINE void scale_tile(const nnk_sweep_args *args, const vi32 *sums, vf32 *values, int count,
                           int vectors) {
  NNK_UNROLL
  for (int i = 0; i < count; i++)
    values[i] = vf_from_int(sums[i]) * vf_load(args->scale + i % vectors * NNK_LANES);
}

// Bytes are packed four vectors at a time, from one pixel or from several.
NNK_INLINE void requantize_tile(unsigned char *bytes, const vf32 *values, int count,
                                const nnk_ending *ending) {
  NNK_UNROLL
  for (int first = 0; first < count; first += 4) {
    vf32 four[4];
    NNK_UNROLL
    for (int i = 0; i < 4; i++) four[i] = values[nnk_min(first + i, count - 1)];
    requantize_4(bytes + first * NNK_LANES, four, ending);
  }
}

// Copies the first `count` of `width` bytes. It may read `width`, rounded up to a power of 2.
#ifndef OWN_COPY_PART
NNK_INLINE void copy_part(void *to, const void *from, int width, int count) {
  nnk_copy_few(to, from, (size_t)count % (size_t)width);
}
#endif

NNK_INLINE void store_byte_tile(const nnk_sweep_args *args, unsigned char *to, const vf32 *values,
                                int pixels, int vectors) {
  int width = vectors * NNK_LANES, channels = args->channels;
  ptrdiff_t stride = args->to_stride;
  if (__builtin_expect(channels == width, 1)) {
    unsigned char bytes[(PIXELS * VECTORS + 3) * NNK_LANES];
    requantize_tile(bytes, values, pixels * vectors, &args->ending);
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) memcpy(to + p * stride, bytes + p * width, width);
    return;
  }
  unsigned char bytes[(PIXELS * VECTORS + 3) * NNK_LANES];
  requantize_tile(bytes, values, pixels * vectors, &args->ending);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) copy_part(to + p * stride, bytes + p * width, width, channels);
}

#ifdef OWN_REQUANTIZE
// store_byte_tile in two halves, for a panel of full width.
NNK_INLINE void pack_tile(const nnk_sweep_args *args, const vi32 *sums, packed_4 *waiting,
                          int pixels) {
  vf32 values[PIXELS * VECTORS];
  scale_tile(args, sums, values, pixels * VECTORS, VECTORS);
  nnk_ending ending = args->ending;
  NNK_UNROLL
  for (int i = 0; i < pixels * VECTORS / 4; i++) waiting[i] = pack_4(values + 4 * i, &ending);
}

NNK_INLINE void store_waiting_tile(const nnk_sweep_args *args, unsigned char *to, packed_4 *waiting,
                                   int pixels) {
  enum { WIDTH = VECTORS * NNK_LANES, TOGETHER = 4 * NNK_LANES / WIDTH };
  ptrdiff_t stride = args->to_stride;
  NNK_UNROLL
  for (int i = 0; i < pixels / TOGETHER; i++) {
    unsigned char bytes[4 * NNK_LANES];
    // Waiting in memory leaves the registers free, and splits a vector for nothing.
    __asm__ volatile("" : "+m"(waiting[i]));
    store_unpacked(bytes, waiting + i);
    NNK_UNROLL
    for (int p = 0; p < TOGETHER; p++)
      memcpy(to + (i * TOGETHER + p) * stride, bytes + p * WIDTH, WIDTH);
  }
}
#endif
