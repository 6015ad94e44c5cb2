// From a tile of results in registers to the output of a sweep, for template.h. `pixels` and
// `vectors` are constants.
#pragma once

NNK_INLINE void clamp_vectors(vf32 *values, int count, nnk_sum_bounds bounds, nnk_clamps clamps) {
  if (clamps == NNK_CLAMPS_NOTHING) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) values[i] = vf_max(vf_splat(bounds.low), values[i]);
  if (clamps == NNK_CLAMPS_LOW) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) values[i] = vf_min(vf_splat(bounds.high), values[i]);
}

NNK_INLINE void store_real_tile(const nnk_sweep_job *job, unsigned char *to, vf32 *values,
                                int pixels, int vectors) {
  clamp_vectors(values, pixels * vectors, job->bounds, job->clamps);
  ptrdiff_t stride = job->to_stride;
  int last = job->channels - (vectors - 1) * NNK_LANES;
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

// Bytes are packed four vectors at a time, from one pixel or from several.
NNK_INLINE void store_byte_tile(const nnk_sweep_job *job, unsigned char *to, const vf32 *values,
                                int pixels, int vectors) {
  int together = 4 / vectors, width = vectors * NNK_LANES;
  nnk_sweep_job own = *job;  // which no store can change
  job = &own;
  NNK_UNROLL
  for (int p = 0; p < pixels; p += together) {
    vf32 four[4];
    NNK_UNROLL
    for (int i = 0; i < 4; i++) four[i] = values[nnk_min(p * vectors + i, pixels * vectors - 1)];
    unsigned char bytes[4 * NNK_LANES];
    requantize_4(bytes, four, job->bounds, job->format.zero_point);
    NNK_UNROLL
    for (int i = 0; i < together; i++) {
      if (p + i >= pixels) break;
      if (p + i) to = (unsigned char *)opaque(to) + job->to_stride;
      if (__builtin_expect(job->channels == width, 1)) {
        memcpy(to, bytes + i * width, width);
      } else {
        nnk_copy_few(to, bytes + i * width, (size_t)job->channels % (size_t)width);
      }
    }
  }
}
