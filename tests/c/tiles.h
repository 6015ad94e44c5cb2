// For the kernel tests: random tiles in heap blocks of exactly their size, and the number formats
// of kernels/tile.h written out plainly.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/tile.h"

#define REQUIRE(condition, ...)                     \
  do {                                              \
    if (condition) break;                           \
    fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
    fprintf(stderr, __VA_ARGS__);                   \
    fputc('\n', stderr);                            \
    exit(1);                                        \
  } while (0)

#define FOR_EACH_ISA(isa)                                        \
  for (nnk_isa isa = NNK_ISA_SCALAR; isa < NNK_ISA_COUNT; isa++) \
    if (nnk_isa_available(isa))
#define FOR_SPAN(i, span) for (int64_t i = (span).begin; i < (span).end; i++)
#define FOR_BOX(box) FOR_SPAN(y, (box).y) FOR_SPAN(x, (box).x) FOR_SPAN(c, (box).c)
#define ONE_OF(...) \
  ((const int64_t[]){__VA_ARGS__}[draw(0, NNK_COUNT(((const int64_t[]){__VA_ARGS__})) - 1)])

static uint64_t random_state = 1;

static inline uint32_t random_bits(void) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(random_state >> 32);
}
static inline int64_t draw(int64_t low, int64_t high) {
  return low + random_bits() % nnk_max(high - low + 1, 1);
}
static inline float draw_real(float limit) {
  return (float)(int32_t)random_bits() * 0x1p-31F * limit;
}

static inline bool same_real(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static inline int64_t least_of(nnk_dtype dtype) {
  return dtype == NNK_I8 ? -128 : dtype == NNK_I16 ? -32768 : 0;
}
static inline int64_t greatest_of(nnk_dtype dtype) {
  return least_of(dtype) + (nnk_dtype_size(dtype) == 1 ? 255 : 65535);
}
static inline bool has_scale(nnk_dtype dtype) {
  return !nnk_dtype_is_float(dtype) && dtype != NNK_BOOL;
}

// Its values span about 8.
static inline nnk_format random_format(int64_t type) {
  nnk_dtype dtype = (nnk_dtype)type;
  if (!has_scale(dtype)) return nnk_plain_format(dtype);
  int32_t zero_point = (int32_t)draw(least_of(dtype), greatest_of(dtype));
  return (nnk_format){dtype, zero_point,
                      (8 + draw_real(2)) / (float)(greatest_of(dtype) - least_of(dtype))};
}
static inline nnk_format random_activation(void) {
  return random_format(ONE_OF(NNK_F32, NNK_U8, NNK_I16));
}

static inline double stored_at(const nnk_tile *tile, int64_t y, int64_t x, int64_t c) {
  return nnk_get_real(nnk_tile_at(tile, y, x, c), tile->format.dtype, 0);
}
static inline float to_real(double stored, nnk_format format) {
  return (float)(stored - format.zero_point) * format.scale;
}
static inline float real_at(const nnk_tile *tile, int64_t y, int64_t x, int64_t c) {
  return to_real(stored_at(tile, y, x, c), tile->format);
}

static inline double to_stored(float real, nnk_format format) {
  if (!has_scale(format.dtype)) {
    float element = 0;
    nnk_set_real(&element, format.dtype, 0, real);
    return nnk_get_real(&element, format.dtype, 0);
  }
  double q = (double)nearbyintf(real * (1.0F / format.scale)) + format.zero_point;
  return fmin(fmax(q, (double)least_of(format.dtype)), (double)greatest_of(format.dtype));
}

static inline void *allocate(size_t bytes) {
  static void *memory;  // gcc 12 mistakes an automatic one for a dangling pointer
  REQUIRE(posix_memalign(&memory, 64, bytes ? bytes : 1) == 0, "out of memory");
  return memset(memory, 0xff, bytes);
}

static inline void fill_randomly(void *data, nnk_dtype dtype, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (nnk_dtype_is_float(dtype))
      nnk_set_real(data, dtype, i, draw_real(4));
    else
      nnk_set_integer(data, dtype, i, dtype == NNK_BOOL ? draw(0, 1) : random_bits() >> 8);
  }
}

typedef struct owned_tile {
  nnk_tile tile;
  unsigned char *memory, *original;
  size_t bytes;
} owned_tile;

enum { SAME_ROWS = 1, SAME_COLUMNS = 2, SAME_CHANNELS = 4 };  // broadcasts

// Often packed; otherwise with gaps, in a ring, or upside down.
static inline owned_tile random_tile(nnk_box box, nnk_format format, int broadcast) {
  int64_t size = (int64_t)nnk_dtype_size(format.dtype), rows = nnk_max(nnk_length(box.y), 1);
  int64_t channels = broadcast & SAME_CHANNELS ? 1 : nnk_length(box.c);
  int64_t columns = broadcast & SAME_COLUMNS ? 1 : nnk_max(nnk_length(box.x), 1);
  int64_t pixel = channels + ONE_OF(0, 0, 0, 1, 7), row = columns * pixel + ONE_OF(0, 0, 3);
  nnk_tile tile = {.box = box, .slots = rows + ONE_OF(0, 0, 1), .format = format};
  tile.first_slot = draw(0, 1) ? draw(0, tile.slots - 1) : 0;
  tile.channel_stride = broadcast & SAME_CHANNELS ? 0 : size;
  tile.pixel_stride = broadcast & SAME_COLUMNS ? 0 : pixel * size;
  tile.row_stride = broadcast & SAME_ROWS ? 0 : row * size;
  int64_t last_row = (tile.slots - 1) * tile.row_stride;
  size_t bytes = (size_t)(last_row + (columns - 1) * tile.pixel_stride + channels * size);
  owned_tile owned = {tile, allocate(bytes), allocate(bytes), bytes};
  fill_randomly(owned.memory, format.dtype, (int64_t)bytes / size);
  memcpy(owned.original, owned.memory, bytes);
  bool upside_down = draw(0, 7) == 0;
  owned.tile.data = owned.memory + (upside_down ? last_row : 0);
  if (upside_down) owned.tile.row_stride *= -1;
  return owned;
}

// Checks that nothing outside the box was written, and puts back what was in it.
static inline void restore_tile(const owned_tile *owned) {
  const nnk_tile *tile = &owned->tile;
  FOR_SPAN(y, tile->box.y) FOR_SPAN(x, tile->box.x) {
    unsigned char *pixel = nnk_tile_at(tile, y, x, tile->box.c.begin);
    memcpy(pixel, owned->original + (pixel - owned->memory),
           (size_t)(nnk_length(tile->box.c) * tile->channel_stride));
  }
  REQUIRE(!memcmp(owned->memory, owned->original, owned->bytes), "a write outside the box");
}

static inline void release_tile(owned_tile *owned) {
  free(owned->memory);
  free(owned->original);
}

static inline nnk_span random_span(int64_t length) {
  int64_t begin = draw(0, 5);
  return (nnk_span){begin, begin + length};
}

// Every remainder of every vector width, and now and then more than a kernel takes at once.
static inline int64_t random_channels(void) {
  return draw(0, 1) ? draw(1, 70) : ONE_OF(1, 1, 1, 2, 3, 3, 4, 16, 32, 64, 129, 300, 1200);
}
