// The sizes, the cost and the packed weights of a direct convolution.
#include <math.h>

#include "kernels/conv/direct.h"
#include "kernels/conv/fast/path.h"
#include "kernels/rows/rows.h"

static const nnk_arithmetic *arithmetic_of(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  if (nnk_conv_is_float(plan)) return kernels->reals;
  if (!nnk_weights_fit(plan->weights, 1)) return kernels->words;
  if (kernels->bytes && plan->in.dtype == NNK_U8) return kernels->bytes;
  // A matrix times a vector waits on memory.
  bool vector = plan->rows == 1 && plan->columns == 1 && plan->algorithm != &nnk_conv_inner;
  return kernels->compact && vector ? kernels->compact : kernels->words;
}

static int64_t exact_iterations(const nnk_conv_plan *plan, const nnk_direct *it) {
  int64_t largest_weight = it->digits == 2 ? 256 : nnk_reach(plan->weights);
  int64_t largest_input = plan->in.dtype == NNK_I16 ? 32768 : it->arithmetic->centre ? 128 : 255;
  return INT32_MAX / (largest_input * largest_weight * it->depth);
}

static nnk_direct lay_out(const nnk_conv_plan *plan) {
  const nnk_window *window = &plan->conv.window;
  nnk_direct it = {nnk_microkernels_for(plan->isa), arithmetic_of(plan), .digits = 1};
  it.inner = plan->algorithm == &nnk_conv_inner;
  it.depth = (int64_t)it.arithmetic->depth * (it.inner ? it.kernels->lanes : 1);
  it.unit = it.arithmetic->size * it.depth;
  it.weight_unit = it.arithmetic->weight_size * it.depth;
  it.lanes = it.inner ? 1 : it.kernels->lanes;
  it.panel = it.inner ? NNK_FEW_CHANNELS : it.kernels->panel;
  it.run_taps = window->dilation[1] == 1 ? window->kernel[1] : 1;
  it.runs = window->kernel[0] * window->kernel[1] / it.run_taps;
  int64_t run_length = it.run_taps * plan->conv.group_inputs;
  it.run_iterations = nnk_ceil_div(run_length, it.depth);
  it.overlap = it.inner ? (it.run_iterations * it.depth - run_length) * it.arithmetic->size : 0;
  it.iterations = it.runs * it.run_iterations;
  if (nnk_conv_is_float(plan)) {
    it.wide = it.iterations > 2 * (int64_t)NNK_FLOAT_PART_ITERATIONS;
    it.part_iterations = NNK_FLOAT_PART_ITERATIONS;
  } else {
    bool split =
        plan->weights.dtype == NNK_I16 && (plan->in.dtype == NNK_I16 || plan->weights.zero_point);
    it.digits = split ? 2 : 1;
    it.wide = split || !nnk_sums_are_narrow(plan);
    it.part_iterations = exact_iterations(plan, &it);
  }
  it.channels = nnk_round_up(plan->conv.group_outputs, it.lanes);
  it.block = nnk_block_for(it.kernels, it.channels);
  it.tile_pixels = nnk_pixels_in_tile(it.kernels, it.channels);
  it.wide_biases = 2 * nnk_channel_array_bytes(it.channels);
  it.weights = it.wide_biases * (it.wide ? 2 : 1);
  it.digit_bytes = nnk_saturating_mul(it.iterations * it.weight_unit, it.channels);
  it.group_bytes = nnk_conv_then(it.weights, nnk_saturating_mul(it.digit_bytes, it.digits));
  it.fetches = it.group_bytes > NNK_CACHED_WEIGHTS || nnk_has_small_boxes(plan);
  return it;
}

static nnk_patch choose_patch(const nnk_conv_plan *plan, const nnk_direct *it,
                              int64_t pixel_bytes) {
  const nnk_window *window = &plan->conv.window;
  int64_t pixels = NNK_PATCH_PIXELS, bytes = 0;
  if (it->group_bytes > NNK_CACHED_WEIGHTS) {
    // Weights that must come from further off are worth a patch that outgrows the L1 cache.
    bytes = nnk_clamp(it->group_bytes / 2, NNK_PATCH_LARGE_BYTES, NNK_PATCH_MOST_BYTES);
  } else {
    int64_t windows = window->dilation[0] > 1 ? NNK_PATCH_DILATED_WINDOWS : NNK_PATCH_WINDOWS;
    int64_t window_bytes = it->iterations * it->unit;
    bytes = nnk_clamp(windows * window_bytes, NNK_PATCH_LEAST_BYTES, NNK_PATCH_LARGE_BYTES);
    if (plan->conv.group_outputs > NNK_PATCH_FEW_OUTPUTS) pixels /= 2;
  }
  return nnk_fit_patch(window, plan->rows, plan->columns, pixel_bytes, pixels, bytes);
}

static nnk_direct_regions divide_workspace(const nnk_conv_plan *plan, const nnk_direct *it) {
  int64_t pixel_bytes = plan->conv.group_inputs * it->arithmetic->size;
  nnk_direct_regions at = {choose_patch(plan, it, pixel_bytes)};
  int64_t pixels = at.patch.y.outputs * at.patch.x.outputs;
  at.totals = nnk_sums_bytes(pixels, it->block);
  at.offsets =
      nnk_conv_then(at.totals, it->wide ? pixels * it->block * (int64_t)sizeof(nnk_total) : 0);
  at.blank = nnk_conv_then(at.offsets, it->iterations * (int64_t)sizeof(int32_t));
  at.inputs = nnk_conv_then(at.blank, pixel_bytes);
  at.end = nnk_conv_then(at.inputs, nnk_patch_bytes(&at.patch));
  return at;
}

static bool suits_inner(const nnk_conv_plan *plan, const nnk_direct *it) {
  if (!it->arithmetic->inner || plan->conv.group_outputs > NNK_FEW_CHANNELS) return false;
  // An infinite input would meet a weight of zero where iterations overlap.
  bool overlaps = it->run_iterations > 1 && (!nnk_conv_is_float(plan) || plan->conv.relaxed);
  return !it->overlap || overlaps;
}

static const nnk_fast_path *choose_fast_path(const nnk_conv_plan *plan, const nnk_direct *it) {
  if (it->inner || it->wide) return NULL;
  const nnk_fast_path *const *paths = nnk_kernels_by_isa[plan->isa]->fast_paths;
  for (int i = 0; i < NNK_MOST_FAST_PATHS && paths[i]; i++)
    if (paths[i]->suits(plan, it)) return paths[i];
  return NULL;
}

// For one pixel of one group.
static double computing_cycles(const nnk_direct *it) {
  double vectors = (double)it->channels / (double)it->lanes;
  bool shares_loads = it->fast_path && it->fast_path->shares_loads;
  double charged_vectors = shares_loads ? vectors : fmax(vectors, NNK_LONE_VECTOR_COST);
  double iteration = charged_vectors * it->arithmetic->cycles;
  double overhead = it->inner ? NNK_INNER_PIXEL_CYCLES
                              : NNK_DIRECT_PIXEL_CYCLES + NNK_DIRECT_VECTOR_CYCLES * vectors;
  return (double)(it->iterations * it->digits) * iteration + overhead;
}

double nnk_prepare_direct(nnk_conv_plan *plan) {
  if (plan->conv.floor_channels) return NNK_UNSUITED;
  nnk_direct it = lay_out(plan);
  if (it.inner && !suits_inner(plan, &it)) return NNK_UNSUITED;
  nnk_direct_regions at = it.at = divide_workspace(plan, &it);
  double fetching = nnk_fetch_cycles(it.group_bytes);
  it.fast_path = choose_fast_path(plan, &it);
  if (it.fast_path && it.fast_path->weights_bytes) {
    it.fast_weights = it.group_bytes;
    it.group_bytes = nnk_conv_then(it.fast_weights, it.fast_path->weights_bytes(plan));
  }
  keep_nnk_direct(plan, &it);

  plan->packed_bytes = nnk_saturating_mul(it.group_bytes, plan->conv.groups);
  plan->workspace_bytes = at.end <= INT32_MAX ? at.end : INT64_MAX;  // offsets are int32
  double pixels = (double)(at.patch.y.outputs * at.patch.x.outputs);
  double computing = computing_cycles(&it);
  return (double)plan->conv.groups * (computing + fetching / pixels);
}

// A fast path's own weights may be mingled with their bias, so a borrower goes without such a path.
bool nnk_borrow_direct(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance) {
  nnk_direct it = *nnk_direct_of(plan);
  const nnk_direct *lent = nnk_direct_of(lender);
  if (it.arithmetic != lent->arithmetic || it.digits != lent->digits ||
      it.run_taps != lent->run_taps)
    return false;
  it.group_bytes = it.weights;
  it.weights = lent->weights + distance;
  it.drift = lent->group_bytes - it.group_bytes;
  if (it.fast_weights) it.fast_path = NULL;
  it.fast_weights = 0;
  keep_nnk_direct(plan, &it);
  plan->packed_bytes = nnk_saturating_mul(it.group_bytes, plan->conv.groups);
  return true;
}

// One term of adjacent channels. Split weights are a low byte and the rest.
static inline void pack_term(const nnk_conv_plan *plan, const nnk_direct *it,
                             const nnk_filter *first, int64_t index, int count,
                             unsigned char *restrict to) {
  int64_t unit = it->weight_unit;
  if (nnk_conv_is_float(plan)) {
    const float *row = (const float *)(first->weights + index * first->stride);
    if (unit == sizeof *row && count == NNK_PACKED_TOGETHER)
      memcpy(to, row, NNK_PACKED_TOGETHER * sizeof *row);
    else if (unit == sizeof *row)
      memcpy(to, row, (size_t)count * sizeof *row);
    else
      for (int i = 0; i < count; i++) *(float *)(to + i * unit) = row[i];
    return;
  }
  int32_t row[NNK_PACKED_TOGETHER];
  nnk_integer_weights(plan, first, index, count, row);
  if (it->arithmetic->weight_size == 1) {
    for (int i = 0; i < count; i++) *(int8_t *)(to + i * unit) = (int8_t)row[i];
  } else if (it->digits == 1) {
    for (int i = 0; i < count; i++) *(int16_t *)(to + i * unit) = (int16_t)row[i];
  } else {
    for (int i = 0; i < count; i++) {
      *(int16_t *)(to + i * unit) = (int16_t)(row[i] % 256);
      *(int16_t *)(to + i * unit + it->digit_bytes) = (int16_t)(row[i] / 256);
    }
  }
}

// Weights lie as [panel][iteration][channel of the panel][depth], with a sum's terms in the order
// that the patch has them: by run, by tap, and then by input channel. This walks a channel's terms.
typedef struct term_walk {
  int64_t iteration_bytes;
  int64_t offset, last_offset;  // of the present iteration, and of the last in its run
  int64_t filled;               // bytes of the channel's unit there
} term_walk;

static inline term_walk begin_run(const nnk_direct *it, int64_t panel, int64_t run) {
  int64_t bytes = nnk_panel_width(it, panel) * it->weight_unit;
  int64_t offset = run * it->run_iterations * bytes;
  return (term_walk){bytes, offset, offset + (it->run_iterations - 1) * bytes};
}

// The offset of the next term.
static inline int64_t next_term(const nnk_direct *it, term_walk *walk) {
  int64_t place = walk->offset + walk->filled;
  walk->filled += it->arithmetic->weight_size;
  if (walk->filled < it->weight_unit) return place;
  walk->offset += walk->iteration_bytes;
  // Inputs seen before keep a weight of 0.
  walk->filled = walk->offset == walk->last_offset ? it->overlap : 0;
  return place;
}

static void pack_in_panel(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                          unsigned char *weights) {
  const nnk_direct *it = nnk_direct_of(plan);
  int64_t within_panel = first->channel % it->panel;
  int64_t panel = first->channel - within_panel;
  unsigned char *to = weights + (panel * it->iterations + within_panel) * it->weight_unit;
  int64_t taps = it->runs * it->run_taps, terms = plan->conv.group_inputs * taps;
  for (int64_t run = 0; run < it->runs; run++) {
    term_walk walk = begin_run(it, panel, run);
    for (int64_t tap = run * it->run_taps; tap < (run + 1) * it->run_taps; tap++)
      for (int64_t index = tap; index < terms; index += taps)  // each input channel
        pack_term(plan, it, first, index, count, to + next_term(it, &walk));
  }
}

void nnk_pack_direct_weights(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                             void *packed) {
  const nnk_direct *it = nnk_direct_of(plan);
  unsigned char *weights = (unsigned char *)packed + first->group * it->group_bytes + it->weights;
  nnk_each_panel(plan, first, count, it->panel, pack_in_panel, weights);
}

// With one tap, a panel is some columns of the matrix. The biases stay as they were zeroed.
bool nnk_pack_direct_matrix(const nnk_conv_plan *plan, const nnk_tile *weights, void *packed) {
  const nnk_direct *it = nnk_direct_of(plan);
  if (plan->conv.groups > 1 || it->runs * it->run_taps > 1 || plan->borrows ||
      weights->channel_stride != sizeof(float))
    return false;
  const nnk_box *box = &weights->box;
  for (nnk_span c = {0, box->c.begin}; c.end < box->c.end;) {
    c = nnk_rest_of_block(c.end, it->panel, box->c.end);
    int64_t panel = c.begin & -it->panel;
    unsigned char *to =
        (unsigned char *)packed + it->weights + 4 * (panel * it->iterations + c.begin - panel);
    nnk_rows_for(plan->isa)->move(to, 4 * nnk_panel_width(it, panel),
                                  nnk_tile_at(weights, box->y.begin, box->x.begin, c.begin),
                                  weights->pixel_stride, it->iterations, 4 * nnk_length(c));
  }
  return true;
}

void nnk_pack_direct(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const nnk_direct *it = nnk_direct_of(plan);
  unsigned char *group = (unsigned char *)packed + filter->group * it->group_bytes;
  int centre = it->arithmetic->centre;
  nnk_pack_bias_and_scale(plan, filter, centre, group, it->channels, filter->channel);
  if (it->fast_weights) it->fast_path->pack(plan, filter, group + it->fast_weights);
  if (it->wide) {
    nnk_total *bias = (nnk_total *)(group + it->wide_biases) + filter->channel;
    *bias = nnk_conv_is_float(plan)
                ? (nnk_total){.real = filter->real_bias}
                : (nnk_total){.integer = nnk_centred_bias(plan, filter, centre)};
  }
}

// Undoes pack_term, into the weights from `position` on.
static void unpack_term(const nnk_conv_plan *plan, const unsigned char *from, int64_t count,
                        unsigned char *weights, int64_t position) {
  const nnk_direct *it = nnk_direct_of(plan);
  for (int64_t end = position + count; position < end; position++, from += it->weight_unit) {
    if (nnk_conv_is_float(plan)) {
      memcpy(weights + position * (int64_t)sizeof(float), from, sizeof(float));
    } else if (it->arithmetic->weight_size == 1) {
      nnk_unpack_integer(plan, weights, position, *(const int8_t *)from);
    } else {
      int32_t rest = it->digits == 2 ? *(const int16_t *)(from + it->digit_bytes) : 0;
      nnk_unpack_integer(plan, weights, position, *(const int16_t *)from + 256 * rest);
    }
  }
}

static void unpack_panel(const nnk_conv_plan *plan, const unsigned char *packed, int64_t group,
                         int64_t panel, unsigned char *weights) {
  const nnk_direct *it = nnk_direct_of(plan);
  const unsigned char *from =
      packed + group * it->group_bytes + it->weights + panel * it->iterations * it->weight_unit;
  int64_t count = nnk_min(it->panel, plan->conv.group_outputs - panel);
  int64_t taps = it->runs * it->run_taps, terms = plan->conv.group_inputs * taps;
  for (int64_t run = 0; run < it->runs; run++) {
    term_walk walk = begin_run(it, panel, run);
    for (int64_t tap = run * it->run_taps; tap < (run + 1) * it->run_taps; tap++)
      for (int64_t index = tap; index < terms; index += taps)
        unpack_term(plan, from + next_term(it, &walk), count, weights,
                    nnk_weight_position(&plan->conv, index, group, panel));
  }
}

void nnk_unpack_direct(const nnk_conv_plan *plan, const void *packed, void *weights) {
  for (int64_t group = 0; group < plan->conv.groups; group++)
    for (int64_t panel = 0; panel < plan->conv.group_outputs; panel += nnk_direct_of(plan)->panel)
      unpack_panel(plan, packed, group, panel, weights);
}
