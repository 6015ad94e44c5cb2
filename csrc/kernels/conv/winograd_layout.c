// The sizes, the cost and the packed weights of a Winograd convolution.
#include <math.h>
#include <string.h>

#include "kernels/conv/winograd.h"

static const nnk_winograd_form SMALL = {2,
                                        2,
                                        29,
                                        {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}},
                                        NNK_SPREAD_2_CYCLES,
                                        NNK_GATHER_2_CYCLES};
static const nnk_winograd_form LARGE = {
    4,
    24,
    25,
    {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 12}},
    NNK_SPREAD_4_CYCLES,
    NNK_GATHER_4_CYCLES};

const nnk_winograd_form *nnk_winograd_form_of(const nnk_conv_plan *plan) {
  return plan->algorithm == &nnk_conv_winograd_2 ? &SMALL : &LARGE;
}

static nnk_winograd lay_out(const nnk_conv_plan *plan) {
  const nnk_winograd_form *form = nnk_winograd_form_of(plan);
  nnk_winograd it = {nnk_microkernels_for(plan->isa)};
  it.arithmetic = nnk_conv_is_float(plan) ? it.kernels->reals : it.kernels->words;
  it.transforms = &it.arithmetic->winograd[form == &LARGE];
  it.size = form->size;
  it.positions = (it.size + 2) * (it.size + 2);
  int depth = it.arithmetic->depth;
  it.unit = (int64_t)it.arithmetic->size * depth;
  it.iterations = it.part_iterations = nnk_ceil_div(plan->conv.group_inputs, depth);
  if (!nnk_conv_is_float(plan)) {
    int64_t exact = ((INT64_C(1) << form->bits) - 1) / (INT64_C(9) * 128 * 128 * depth);
    it.part_iterations = nnk_ceil_div(it.iterations, nnk_ceil_div(it.iterations, exact));
  }
  it.channels = nnk_round_up(plan->conv.group_outputs, it.kernels->lanes);
  it.block = nnk_block_for(it.kernels, it.channels);
  it.weights = 2 * nnk_channel_array_bytes(it.channels);
  it.spread_bytes = nnk_conv_then(0, it.positions * it.iterations * it.unit * it.channels);
  it.plain_iterations = nnk_conv_is_float(plan) ? 9 * it.iterations : 0;
  it.fetches = it.weights + it.spread_bytes > it.kernels->cached_bytes;
  it.transient = nnk_conv_is_float(plan) && it.spread_bytes > NNK_FETCH_NEAR_BYTES &&
                 nnk_has_small_boxes(plan);
  it.panel = it.transient ? nnk_min(it.kernels->panel, NNK_BLOCK) : it.kernels->panel;
  return it;
}

// On one lattice.
static int64_t usual_tiles(const nnk_conv_plan *plan, int64_t size) {
  const int64_t *dilation = plan->conv.window.dilation;
  return nnk_ceil_div(nnk_clamp(plan->rows, 1, 1 << 16), size * dilation[0]) *
         nnk_ceil_div(nnk_clamp(plan->columns, 1, 1 << 16), size * dilation[1]);
}

static nnk_winograd_regions divide_workspace(const nnk_conv_plan *plan, const nnk_winograd *it) {
  nnk_winograd_regions at = {0};
  int64_t pixel_bytes = plan->conv.group_inputs * (int64_t)nnk_dtype_size(plan->in.dtype);
  at.position_bytes =
      nnk_round_up(plan->conv.group_inputs * it->arithmetic->size, 4 * (int64_t)it->kernels->lanes);
  at.tile_bytes = it->positions * at.position_bytes + NNK_ALIGNMENT;  // in different cache sets
  // Weights that must come from further off are worth a larger batch.
  int64_t together = nnk_pixels_in_tile(it->kernels, it->channels);
  int64_t most = it->fetches ? NNK_WINOGRAD_MOST_TILES : 2 * together * NNK_BLOCK / it->block;
  most = nnk_clamp(NNK_WINOGRAD_SPREAD_BYTES / at.tile_bytes,
                   nnk_min(most, NNK_WINOGRAD_LEAST_TILES), most);
  int64_t usual = usual_tiles(plan, it->size);
  at.tiles = usual <= most ? usual : most - most % together;
  int64_t columns = nnk_min(at.tiles, 2 * together) * it->size;
  nnk_window window = plan->conv.window;  // over a lattice
  for (int axis = 0; axis < 2; axis++) window.stride[axis] = window.dilation[axis];
  at.patch =
      (nnk_patch){nnk_axis_of(&window, 0, it->size), nnk_axis_of(&window, 1, columns), pixel_bytes};
  at.products = nnk_sums_bytes(at.tiles * it->size * it->size, it->block);
  at.spread = nnk_conv_then(at.products, (at.tiles + 1) * it->positions * 4 * it->block);
  at.offsets = nnk_conv_then(at.spread, at.tiles * at.tile_bytes);
  at.plain_offsets = nnk_conv_then(at.offsets, it->iterations * (int64_t)sizeof(int32_t));
  at.blank = nnk_conv_then(at.plain_offsets, it->plain_iterations * (int64_t)sizeof(int32_t));
  at.inputs = nnk_conv_then(at.blank, pixel_bytes);
  at.column = nnk_conv_then(at.inputs, nnk_patch_bytes(&at.patch));
  at.end = nnk_conv_then(
      at.column, it->transient ? (it->size + 2) * it->iterations * it->panel * it->unit : 0);
  return at;
}

static bool is_suited(const nnk_conv_plan *plan) {
  if (!nnk_suits_winograd(&plan->conv) || plan->conv.group_inputs > 4096 || plan->repacked)
    return false;
  if (nnk_conv_is_float(plan)) return plan->conv.relaxed;
  return plan->in.dtype == NNK_U8 && nnk_weights_fit(plan->weights, 1) && nnk_sums_are_narrow(plan);
}

// Beside dot products of bytes the gain is small, and depends on what the transforms cost.
static double factor_beside_bytes(const nnk_conv_plan *plan, const nnk_arithmetic *bytes) {
  if (nnk_conv_is_float(plan) || !bytes || bytes->depth != 4) return 1;
  bool (*has_spare)(void) = nnk_kernels_by_isa[plan->isa]->has_spare_pipelines;
  return has_spare && has_spare() ? NNK_WINOGRAD_WITH_SPARE_PIPELINES : NNK_WINOGRAD_BESIDE_BYTES;
}

double nnk_prepare_winograd(nnk_conv_plan *plan) {
  if (!is_suited(plan)) return NNK_UNSUITED;
  nnk_winograd it = lay_out(plan);
  nnk_winograd_regions at = it.at = divide_workspace(plan, &it);
  keep_nnk_winograd(plan, &it);
  plan->packed_bytes = nnk_conv_then(it.weights + (it.transient ? 0 : it.spread_bytes),
                                     it.plain_iterations * it.unit * it.channels);
  plan->workspace_bytes = at.end;

  const nnk_winograd_form *form = nnk_winograd_form_of(plan);
  double vectors = (double)it.channels / it.kernels->lanes;
  double parts = (double)nnk_ceil_div(it.iterations, it.part_iterations);
  double products = (double)it.positions * ((double)it.iterations * it.arithmetic->cycles +
                                            NNK_WINOGRAD_PRODUCT_CYCLES * parts);
  double tile = vectors * (products + form->gather_cycles * parts) +
                form->spread_cycles * (double)at.position_bytes / (4.0 * it.kernels->lanes) +
                nnk_fetch_cycles(it.weights + it.spread_bytes) / (double)at.tiles;
  tile *= factor_beside_bytes(plan, it.kernels->bytes);
  // Rows and columns that do not divide by the dilation leave some lattices smaller.
  double pixels = 1;
  for (int axis = 0; axis < 2; axis++) {
    double length = (double)nnk_clamp(axis ? plan->columns : plan->rows, 1, 1 << 16);
    pixels *= fmax(length / (double)plan->conv.window.dilation[axis], 1);
  }
  // A batch that does not fill the microkernel's tile takes about as long as one that does.
  if (plan->conv.window.dilation[0] * plan->conv.window.dilation[1] > 1)
    tile *= 1 + NNK_WINOGRAD_IDLE_TILES / (double)at.tiles;
  return tile * (double)usual_tiles(plan, it.size) / pixels + NNK_WINOGRAD_VECTOR_CYCLES * vectors +
         NNK_WINOGRAD_PIXEL_CYCLES;
}

typedef double channel_block[NNK_PACKED_TOGETHER];

static inline __attribute__((always_inline)) void weigh_three(const int *weights,
                                                              channel_block *restrict three,
                                                              double *restrict to) {
  const double a = weights[0], b = weights[1], c = weights[2];
  for (int i = 0; i < NNK_PACKED_TOGETHER; i++)
    to[i] = a * three[0][i] + b * three[1][i] + c * three[2][i];
}

// The transforms of 3x3 filters, with x as the outer axis of their positions.
static void transform_filters(const nnk_winograd_form *form, channel_block *filters,
                              channel_block *to) {
  int side = form->size + 2;
  for (int x = 0; x < side; x++) {
    channel_block column[3];
    for (size_t ky = 0; ky < 3; ky++) weigh_three(form->rows[x], filters + 3 * ky, column[ky]);
    for (int y = 0; y < side; y++) weigh_three(form->rows[y], column, *to++);
  }
}

bool nnk_borrow_winograd(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance) {
  nnk_winograd it = *nnk_winograd_of(plan);
  if (it.transient != nnk_winograd_of(lender)->transient) return false;
  plan->packed_bytes = it.weights;
  it.weights = nnk_winograd_of(lender)->weights + distance;
  keep_nnk_winograd(plan, &it);
  return true;
}

void nnk_pack_winograd(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const nnk_winograd *it = nnk_winograd_of(plan);
  nnk_pack_bias_and_scale(plan, filter, it->arithmetic->centre, packed, it->channels,
                          filter->channel);
}

static void store_reals(void *to, const float *from, int count) {
  if (count == NNK_PACKED_TOGETHER)
    memcpy(to, from, NNK_PACKED_TOGETHER * sizeof *from);
  else
    memcpy(to, from, (size_t)count * sizeof *from);
}

// Reads one input channel's filters. Floats also go to their plain copy.
static void take_filters(const nnk_conv_plan *plan, const nnk_filter *first, int count, int64_t c,
                         unsigned char *packed, channel_block *taps) {
  const nnk_winograd *it = nnk_winograd_of(plan);
  double ungain = 1.0 / (nnk_winograd_form_of(plan)->gain * nnk_winograd_form_of(plan)->gain);
  int64_t lane = first->channel % it->panel, width = 0;
  for (int64_t tap = 0; tap < 9 && !nnk_conv_is_float(plan); tap++) {
    int32_t row[NNK_PACKED_TOGETHER] = {0};
    nnk_integer_weights(plan, first, 9 * c + tap, count, row);
    for (int i = 0; i < NNK_PACKED_TOGETHER; i++) taps[tap][i] = row[i];
  }
  if (!nnk_conv_is_float(plan)) return;
  float *plain = (float *)(packed + nnk_plain_panel(it, first->channel - lane, &width)) + lane;
  for (int64_t tap = 0; tap < 9; tap++) {
    float row[NNK_PACKED_TOGETHER] = {0};
    store_reals(row, (const float *)(first->weights + (9 * c + tap) * first->stride), count);
    store_reals(plain + (tap * it->iterations + c) * width, row, count);
    for (int i = 0; i < NNK_PACKED_TOGETHER; i++) taps[tap][i] = row[i] * ungain;
  }
}

static void pack_in_panel(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                          unsigned char *packed) {
  const nnk_winograd *it = nnk_winograd_of(plan);
  int64_t lane = first->channel % it->panel, width = 0, depth = it->arithmetic->depth;
  int64_t start = nnk_spread_panel(it, first->channel - lane, 0, &width);
  int64_t position_stride = nnk_spread_panel(it, first->channel - lane, 1, &width) - start;
  for (int64_t c = 0; c < plan->conv.group_inputs; c++) {
    channel_block taps[9], spread[NNK_WINOGRAD_MOST_SIDE * NNK_WINOGRAD_MOST_SIDE];
    take_filters(plan, first, count, c, packed, taps);
    if (it->transient) continue;
    transform_filters(nnk_winograd_form_of(plan), taps, spread);
    unsigned char *to = packed + start + (c / depth * width + lane) * it->unit;
    for (int64_t position = 0; position < it->positions; position++, to += position_stride) {
      float row[NNK_PACKED_TOGETHER];
      for (int i = 0; i < NNK_PACKED_TOGETHER; i++) row[i] = (float)spread[position][i];
      if (nnk_conv_is_float(plan))
        store_reals(to, row, count);
      else
        for (int i = 0; i < count; i++)
          ((int16_t *)(to + i * it->unit))[c % depth] = (int16_t)row[i];
    }
  }
}

void nnk_pack_winograd_weights(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                               void *packed) {
  nnk_each_panel(plan, first, count, nnk_winograd_of(plan)->panel, pack_in_panel, packed);
}

static void unpack_unchanged(const nnk_conv_plan *plan, const unsigned char *packed, int64_t panel,
                             unsigned char *weights) {
  const nnk_winograd *it = nnk_winograd_of(plan);
  int64_t width = 0;
  const float *plain = (const float *)(packed + nnk_plain_panel(it, panel, &width));
  size_t bytes = (size_t)nnk_min(width, plan->conv.group_outputs - panel) * sizeof *plain;
  for (int64_t tap = 0; tap < 9; tap++)
    for (int64_t c = 0; c < it->iterations; c++, plain += width)
      memcpy(weights + it->unit * nnk_weight_position(&plan->conv, 9 * c + tap, 0, panel), plain,
             bytes);
}

// Undoes the transform along one axis: its first and last rows each have one tap, and the two after
// the first differ only in the sign of the middle one.
static void recover_three(const nnk_winograd_form *form, const int32_t *spread, int32_t *taps,
                          ptrdiff_t stride) {
  int last = form->size + 1;
  taps[0] = spread[0] / form->rows[0][0];
  taps[stride] = (spread[1] - spread[2]) / (2 * form->rows[1][1]);
  taps[2 * stride] = spread[last] / form->rows[last][2];
}

// Integers have no plain copy, but their transform is exact.
static void unpack_integers(const nnk_conv_plan *plan, const unsigned char *packed, int64_t panel,
                            void *weights) {
  enum { SIDE = NNK_WINOGRAD_MOST_SIDE };
  const nnk_winograd *it = nnk_winograd_of(plan);
  int64_t width = 0, depth = it->arithmetic->depth, side = it->size + 2;
  int64_t start = nnk_spread_panel(it, panel, 0, &width);
  int64_t position_stride = nnk_spread_panel(it, panel, 1, &width) - start;
  for (int64_t c = 0; c < plan->conv.group_inputs; c++) {
    for (int64_t lane = 0; lane < nnk_min(width, plan->conv.group_outputs - panel); lane++) {
      const unsigned char *from = packed + start + (c / depth * width + lane) * it->unit;
      int32_t column[SIDE] = {0}, rows[3 * SIDE] = {0}, taps[9];
      for (int64_t x = 0; x < side; x++) {
        for (int64_t y = 0; y < side; y++, from += position_stride)
          column[y] = ((const int16_t *)from)[c % depth];
        recover_three(nnk_winograd_form_of(plan), column, rows + x, SIDE);
      }
      for (ptrdiff_t ky = 0; ky < 3; ky++)
        recover_three(nnk_winograd_form_of(plan), rows + ky * SIDE, taps + 3 * ky, 1);
      for (int64_t tap = 0; tap < 9; tap++)
        nnk_unpack_integer(plan, weights,
                           nnk_weight_position(&plan->conv, 9 * c + tap, 0, panel + lane),
                           taps[tap]);
    }
  }
}

void nnk_unpack_winograd(const nnk_conv_plan *plan, const void *packed, void *weights) {
  for (int64_t c = 0; c < plan->conv.group_outputs; c += nnk_winograd_of(plan)->panel) {
    if (nnk_conv_is_float(plan))
      unpack_unchanged(plan, packed, c, weights);
    else
      unpack_integers(plan, packed, c, weights);
  }
}
