#include "quant/observe/covariance.h"

#include <string.h>

enum { LANES = 4, ROWS = 4, PAIR = 2 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

// A batch of patches. For a matrix multiply a patch is a row, and y and x stay 0.
typedef struct places {
  int64_t count;
  int64_t offset[NNK_PATCH_BATCH];                 // of the image or row
  int64_t y[NNK_PATCH_BATCH], x[NNK_PATCH_BATCH];  // of the first tap
} places;

// A layer's input as images, with the window that slides over them.
typedef struct images {
  nnk_window window;
  int64_t channels, height, width, out_height, out_width;
  int64_t places;
} images;

int64_t nnk_covariance_block(const nnk_weight_layout *layout, int64_t most) {
  if (layout->taps > most) return most;
  int64_t blocks = nnk_ceil_div(layout->inputs, most / layout->taps);
  return nnk_ceil_div(layout->inputs, blocks) * layout->taps;
}

bool nnk_covariance_make(nnk_arena *arena, const nnk_weight_layout *layout, int64_t block,
                         nnk_covariance *covariance) {
  int64_t group_columns = layout->inputs * layout->taps, columns = group_columns * layout->groups;
  *covariance = (nnk_covariance){.group_columns = group_columns,
                                 .groups = layout->groups,
                                 .block = block,
                                 .shift = NNK_NEW(arena, float, columns),
                                 .sums = NNK_NEW(arena, double, columns),
                                 .products = NNK_NEW(arena, float, columns *block)};
  return covariance->shift && covariance->sums && covariance->products;
}

static images images_of(const nnk_node *layer) {
  const nnk_shape *in = &layer->inputs[0]->shape, *out = &layer->shape;
  if (nnk_is(layer, conv)) {
    return (images){layer->attrs.conv.window,
                    in->dims[1],
                    in->dims[2],
                    in->dims[3],
                    out->dims[2],
                    out->dims[3],
                    out->dims[0] * out->dims[2] * out->dims[3]};
  }
  nnk_channel_view rows = nnk_view_around(in, in->rank - 1);
  return (images){{.kernel = {1, 1}}, rows.channels, 1, 1, 1, 1, rows.outer};
}

static uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 31)) * UINT64_C(0x9E3779B97F4A7C15);
  return x ^ (x >> 29);
}

// Takes one place from each of `wanted` equal stretches, starting with stretch `first`.
static void choose_places(const images *in, int64_t first, int64_t wanted, int64_t seed,
                          places *chosen) {
  chosen->count = nnk_min(wanted - first, NNK_PATCH_BATCH);
  for (int64_t i = 0; i < chosen->count; i++) {
    int64_t begin = in->places * (first + i) / wanted, end = in->places * (first + i + 1) / wanted;
    uint64_t draw = scramble(scramble((uint64_t)seed + 1) + (uint64_t)begin);
    int64_t place = begin + (int64_t)(draw % (uint64_t)(end - begin)), row = place / in->out_width;
    chosen->offset[i] = row / in->out_height * in->channels * in->height * in->width;
    chosen->y[i] = row % in->out_height * in->window.stride[0] - in->window.pad_begin[0];
    chosen->x[i] = place % in->out_width * in->window.stride[1] - in->window.pad_begin[1];
  }
}

static void gather_column(const images *in, const float *data, const places *at, int64_t column,
                          float *values) {
  const int64_t *kernel = in->window.kernel, *dilation = in->window.dilation;
  const float *plane = data + column / (kernel[0] * kernel[1]) * in->height * in->width;
  int64_t down = column / kernel[1] % kernel[0] * dilation[0];
  int64_t across = column % kernel[1] * dilation[1];
  for (int64_t i = 0; i < at->count; i++) {
    int64_t y = at->y[i] + down, x = at->x[i] + across;
    bool inside = y >= 0 && y < in->height && x >= 0 && x < in->width;
    values[i] = inside ? plane[at->offset[i] + y * in->width + x] : 0;
  }
}

static void centre_column(nnk_covariance *covariance, int64_t column, int64_t count,
                          float *values) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += values[i];
  if (covariance->patches == 0) covariance->shift[column] = (float)(total / (double)count);
  float shift = covariance->shift[column];
  covariance->sums[column] += total - (double)count * shift;
  for (int64_t i = 0; i < count; i++) values[i] -= shift;
  for (int64_t i = count; i % LANES; i++) values[i] = 0;
}

static lanes load(const float *from) {
  lanes values;
  memcpy(&values, from, sizeof values);
  return values;
}

// The dot products of ROWS columns from i with PAIR columns from j, of the `size` that there are.
static void add_products(const float *columns, int64_t count, int64_t size, int64_t i, int64_t j,
                         float *products, int64_t stride) {
  const float *a[ROWS], *b[PAIR];
  for (int r = 0; r < ROWS; r++) a[r] = columns + nnk_min(i + r, size - 1) * NNK_PATCH_BATCH;
  for (int p = 0; p < PAIR; p++) b[p] = columns + nnk_min(j + p, size - 1) * NNK_PATCH_BATCH;
  lanes sums[ROWS * PAIR] = {0};
  for (int64_t n = 0; n < count; n += LANES) {
#pragma GCC unroll 8
    for (int k = 0; k < ROWS * PAIR; k++) sums[k] += load(a[k / PAIR] + n) * load(b[k % PAIR] + n);
  }
#pragma GCC unroll 8
  for (int k = 0; k < ROWS * PAIR; k++) {
    int64_t row = i + k / PAIR, column = j + k % PAIR;
    if (row >= size || column > row) continue;
    products[row * stride + column] += (sums[k][0] + sums[k][1]) + (sums[k][2] + sums[k][3]);
  }
}

static void add_block(nnk_covariance *covariance, const images *in, const float *x,
                      const places *at, nnk_span block, float *columns) {
  int64_t size = nnk_length(block);
  for (int64_t i = 0; i < size; i++) {
    gather_column(in, x, at, block.begin + i, columns + i * NNK_PATCH_BATCH);
    centre_column(covariance, block.begin + i, at->count, columns + i * NNK_PATCH_BATCH);
  }
  float *products = covariance->products + block.begin * covariance->block;
  for (int64_t i = 0; i < size; i += ROWS) {
    for (int64_t j = 0; j < nnk_min(i + ROWS, size); j += PAIR) {
      add_products(columns, at->count, size, i, j, products, covariance->block);
    }
  }
}

void nnk_covariance_add(nnk_covariance *covariance, const nnk_node *layer, const float *x,
                        int64_t patches, int64_t seed, float *workspace) {
  images in = images_of(layer);
  int64_t wanted = nnk_min(patches, in.places), width = covariance->group_columns;
  places at;
  for (int64_t first = 0; first < wanted; first += NNK_PATCH_BATCH) {
    choose_places(&in, first, wanted, seed, &at);
    for (int64_t group = 0; group < covariance->groups; group++) {
      for (int64_t k = 0; k < width; k += covariance->block) {
        nnk_span block = {group * width + k, group * width + nnk_min(k + covariance->block, width)};
        add_block(covariance, &in, x, &at, block, workspace);
      }
    }
    covariance->patches += at.count;
  }
}

double nnk_column_mean(const nnk_covariance *covariance, int64_t column) {
  return covariance->shift[column] + covariance->sums[column] / (double)covariance->patches;
}

double nnk_covariance_at(const nnk_covariance *covariance, int64_t first, int64_t i, int64_t j) {
  double count = (double)covariance->patches;
  double product = covariance->products[(first + i) * covariance->block + j];
  return (product - covariance->sums[first + i] * covariance->sums[first + j] / count) / count;
}
