// Element types.
#pragma once

#include "base/status.h"

size_t nnk_dtype_size(nnk_dtype dtype);       // 0 for a value that names no type
const char *nnk_dtype_name(nnk_dtype dtype);  // NumPy's
nnk_dtype nnk_dtype_named(const char *name);  // or NNK_NO_DTYPE

static inline bool nnk_dtype_is_float(nnk_dtype dtype) {
  return dtype == NNK_F32 || dtype == NNK_F16 || dtype == NNK_BF16 || dtype == NNK_F64;
}
static inline bool nnk_dtype_is_unsigned(nnk_dtype dtype) {
  return dtype == NNK_U8 || dtype == NNK_U16 || dtype == NNK_U32 || dtype == NNK_U64;
}

// Narrowing rounds to nearest, ties to even.
float nnk_f16_to_f32(uint16_t half);
uint16_t nnk_f32_to_f16(float value);
float nnk_bf16_to_f32(uint16_t half);
uint16_t nnk_f32_to_bf16(float value);

// Element `index` of an array of any type and alignment. A float becomes an integer by truncation,
// saturating at 64 bits (NaN gives 0); integers wrap to narrower ones; nonzero is true.
double nnk_get_real(const void *array, nnk_dtype dtype, int64_t index);
int64_t nnk_get_integer(const void *array, nnk_dtype dtype, int64_t index);
void nnk_set_real(void *array, nnk_dtype dtype, int64_t index, double value);
void nnk_set_integer(void *array, nnk_dtype dtype, int64_t index, int64_t value);
// ONNX's Cast.
void nnk_cast_array(void *to, nnk_dtype to_dtype, const void *from, nnk_dtype from_dtype,
                    int64_t count);
