#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
  const char *name;
  size_t size;
} DTYPES[] = {
    [NNK_F32] = {"float32", 4},   [NNK_U8] = {"uint8", 1},   [NNK_I8] = {"int8", 1},
    [NNK_U16] = {"uint16", 2},    [NNK_I16] = {"int16", 2},  [NNK_I32] = {"int32", 4},
    [NNK_I64] = {"int64", 8},     [NNK_BOOL] = {"bool", 1},  [NNK_F16] = {"float16", 2},
    [NNK_F64] = {"float64", 8},   [NNK_U32] = {"uint32", 4}, [NNK_U64] = {"uint64", 8},
    [NNK_BF16] = {"bfloat16", 2},
};

size_t nnk_dtype_size(nnk_dtype dtype) {
  return (size_t)dtype < NNK_COUNT(DTYPES) ? DTYPES[dtype].size : 0;
}

const char *nnk_dtype_name(nnk_dtype dtype) {
  return nnk_dtype_size(dtype) ? DTYPES[dtype].name : "unknown";
}

nnk_dtype nnk_dtype_named(const char *name) {
  for (size_t i = 0; i < NNK_COUNT(DTYPES); i++)
    if (DTYPES[i].name && !strcmp(DTYPES[i].name, name)) return (nnk_dtype)i;
  return NNK_NO_DTYPE;
}

typedef union {
  float real;
  uint32_t bits;
} float_bits;

float nnk_f16_to_f32(uint16_t half) {
  uint32_t magnitude = half & 0x7fffU;
  float_bits value = {.bits = magnitude << 13};
  if (magnitude >= 0x7c00)
    value.bits |= 0x7f800000;
  else
    value.real *= 0x1p112F;  // moves the exponent's bias, and normalises subnormals
  value.bits |= (uint32_t)(half & 0x8000U) << 16;
  return value.real;
}

uint16_t nnk_f32_to_f16(float value) {
  uint32_t sign = (float_bits){value}.bits >> 16 & 0x8000;
  float_bits magnitude = {fabsf(value)};
  if (isnan(value)) return (uint16_t)(sign | 0x7e00);
  if (magnitude.real >= 65520.0F) return (uint16_t)(sign | 0x7c00);
  if (magnitude.real < 0x1p-14F)
    return (uint16_t)(sign | (uint32_t)rintf(magnitude.real * 0x1p24F));
  uint32_t rounded = magnitude.bits + 0xfff + (magnitude.bits >> 13 & 1);
  return (uint16_t)(sign | ((rounded >> 13) - (112 << 10)));
}

float nnk_bf16_to_f32(uint16_t half) { return (float_bits){.bits = (uint32_t)half << 16}.real; }

uint16_t nnk_f32_to_bf16(float value) {
  uint32_t bits = (float_bits){value}.bits;
  if (isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

typedef union {
  uint8_t u8;
  uint16_t u16;
  uint32_t u32;
  uint64_t u64;
  float f32;
  double f64;
} element;

// Constant sizes make each copy one move rather than a call.
static inline void copy_element(void *to, const void *from, size_t size) {
  if (size == 1) memcpy(to, from, 1);
  if (size == 2) memcpy(to, from, 2);
  if (size == 4) memcpy(to, from, 4);
  if (size == 8) memcpy(to, from, 8);
}

static element read_element(const void *array, nnk_dtype dtype, int64_t index) {
  element value = {.u64 = 0};
  size_t size = nnk_dtype_size(dtype);
  copy_element(&value, (const char *)array + index * (ptrdiff_t)size, size);
  return value;
}

static void write_element(void *array, nnk_dtype dtype, int64_t index, element value) {
  size_t size = nnk_dtype_size(dtype);
  copy_element((char *)array + index * (ptrdiff_t)size, &value, size);
}

static int64_t truncate_real(double value) {
  if (isnan(value)) return 0;
  if (value >= 0x1p63) return INT64_MAX;
  return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

double nnk_get_real(const void *array, nnk_dtype dtype, int64_t index) {
  element value = read_element(array, dtype, index);
  switch (dtype) {
    case NNK_F32:
      return value.f32;
    case NNK_F64:
      return value.f64;
    case NNK_F16:
      return nnk_f16_to_f32(value.u16);
    case NNK_BF16:
      return nnk_bf16_to_f32(value.u16);
    case NNK_U64:
      return (double)value.u64;
    default:
      return (double)nnk_get_integer(array, dtype, index);
  }
}

int64_t nnk_get_integer(const void *array, nnk_dtype dtype, int64_t index) {
  if (nnk_dtype_is_float(dtype)) return truncate_real(nnk_get_real(array, dtype, index));
  element value = read_element(array, dtype, index);
  switch (dtype) {
    case NNK_BOOL:
      return value.u8 != 0;
    case NNK_U8:
      return value.u8;
    case NNK_I8:
      return (int8_t)value.u8;
    case NNK_U16:
      return value.u16;
    case NNK_I16:
      return (int16_t)value.u16;
    case NNK_U32:
      return value.u32;
    case NNK_I32:
      return (int32_t)value.u32;
    default:
      return (int64_t)value.u64;
  }
}

void nnk_set_real(void *array, nnk_dtype dtype, int64_t index, double value) {
  element stored = {.u64 = 0};
  switch (dtype) {
    case NNK_F32:
      stored.f32 = (float)value;
      break;
    case NNK_F64:
      stored.f64 = value;
      break;
    case NNK_F16:
      stored.u16 = nnk_f32_to_f16((float)value);
      break;
    case NNK_BF16:
      stored.u16 = nnk_f32_to_bf16((float)value);
      break;
    case NNK_BOOL:
      stored.u8 = value != 0;
      break;
    default: {
      bool top_bit = dtype == NNK_U64 && value >= 0x1p63 && value < 0x1p64;
      stored.u64 = top_bit ? (uint64_t)value : (uint64_t)truncate_real(value);
    }
  }
  write_element(array, dtype, index, stored);
}

// Narrow integers are the first bytes of a wide one: nnkit builds only for little-endian CPUs.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "nnkit needs a little-endian CPU");

void nnk_set_integer(void *array, nnk_dtype dtype, int64_t index, int64_t value) {
  if (nnk_dtype_is_float(dtype) || dtype == NNK_BOOL)
    nnk_set_real(array, dtype, index, (double)value);
  else
    write_element(array, dtype, index, (element){.u64 = (uint64_t)value});
}

// The casts of indices, masks, weights and quantized outputs each have a loop of their own.
// clang-format off
#define USUAL_CASTS(X)                                                                    \
  X(I64, int64_t, I64, int64_t, x) X(I64, int64_t, I32, int32_t, x)                       \
  X(I64, int64_t, U8, uint8_t, x) X(I64, int64_t, BOOL, uint8_t, x != 0)                  \
  X(I32, int32_t, I64, int64_t, x) X(U8, uint8_t, I64, int64_t, x)                        \
  X(BOOL, uint8_t, I64, int64_t, x != 0)                                                  \
  X(I64, int64_t, F32, float, truncate_real(x)) X(I32, int32_t, F32, float, truncate_real(x)) \
  X(F32, float, I64, int64_t, (double)x) X(F32, float, I32, int32_t, x)                   \
  X(I8, int8_t, F32, float, truncate_real(x)) X(U8, uint8_t, F32, float, truncate_real(x)) \
  X(I16, int16_t, F32, float, truncate_real(x))                                           \
  X(F32, float, I8, int8_t, x) X(F32, float, I16, int16_t, x)
// clang-format on

#define X(name, type, from_name, from_type, value)                                     \
  static void cast_##from_name##_to_##name(char *to, const char *from, size_t count) { \
    for (size_t i = 0; i < count; i++) {                                               \
      from_type x;                                                                     \
      memcpy(&x, from + i * sizeof x, sizeof x);                                       \
      type y = (type)(value);                                                          \
      memcpy(to + i * sizeof y, &y, sizeof y);                                         \
    }                                                                                  \
  }
USUAL_CASTS(X)
#undef X

void nnk_cast_array(void *to, nnk_dtype to_dtype, const void *from, nnk_dtype from_dtype,
                    int64_t count) {
  static void (*const usual[NNK_COUNT(DTYPES)][NNK_COUNT(DTYPES)])(char *, const char *, size_t) = {
#define X(name, type, from_name, from_type, value) \
  [NNK_##name][NNK_##from_name] = cast_##from_name##_to_##name,
      USUAL_CASTS(X)
#undef X
  };
  if (usual[to_dtype][from_dtype]) {
    usual[to_dtype][from_dtype](to, from, (size_t)count);
    return;
  }
  bool real = nnk_dtype_is_float(from_dtype) || nnk_dtype_is_float(to_dtype);
  for (int64_t i = 0; i < count; i++) {
    if (real)
      nnk_set_real(to, to_dtype, i, nnk_get_real(from, from_dtype, i));
    else
      nnk_set_integer(to, to_dtype, i, nnk_get_integer(from, from_dtype, i));
  }
}
