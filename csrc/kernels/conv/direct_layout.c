// The sizes, the cost and the packed weights of a direct convolution.
#include <math.h>

#include "kernels/conv/direct.h"
#include "kernels/conv/matched.h"
#include "kernels/conv/slide.h"

enum {
  MOST_FLOAT_STEPS = 4096,  // longer float sums are made in parts
  SMALL_WEIGHTS = 1 << 17,  // bytes that stay in the L2 cache from one patch to the next
};

static const nnk_arithmetic *arithmetic_of(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  if (nnk_conv_is_float(plan)) return &kernels->reals;
  if (!nnk_weights_fit(plan->weights, 1)) return &kernels->words;
  if (kernels->bytes.size && plan->in.dtype == NNK_U8) return &kernels->bytes;
  // A matrix times a vector waits on memory.
  bool vector = plan->rows == 1 && plan->columns == 1 && plan->algorithm != &nnk_conv_inner;
  return kernels->compact.size && vector ? &kernels->compact : &kernels->words;
}

static int64_t exact_steps(const nnk_conv_plan *plan, const nnk_direct *it) {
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
  it.run_steps = nnk_ceil_div(run_length, it.depth);
  it.step_back = it.inner ? (it.run_steps * it.depth - run_length) * it.arithmetic->size : 0;
  it.steps = it.runs * it.run_steps;
  if (nnk_conv_is_float(plan)) {
    it.wide = it.steps > 2 * (int64_t)MOST_FLOAT_STEPS;
    it.part_steps = MOST_FLOAT_STEPS;
  } else {
    bool split =
        plan->weights.dtype == NNK_I16 && (plan->in.dtype == NNK_I16 || plan->weights.zero_point);
    it.digits += split;
    it.wide = split || !nnk_sums_are_narrow(plan);
    it.part_steps = exact_steps(plan, &it);
  }
  it.channels = nnk_round_up(plan->conv.group_outputs, it.lanes);
  it.block = nnk_block_for(it.kernels, it.channels);
  it.tile_pixels = nnk_tile_pixels(it.kernels, it.channels);
  it.wide_biases = 2 * nnk_channel_array_bytes(it.channels);
  it.weights = it.wide_biases * (it.wide ? 2 : 1);
  it.digit_bytes = nnk_saturating_mul(it.steps * it.weight_unit, it.channels);
  it.group_bytes = nnk_conv_then(it.weights, nnk_saturating_mul(it.digit_bytes, it.digits));
  it.fetches = it.group_bytes > SMALL_WEIGHTS || (plan->rows <= 16 && plan->columns <= 16);
  return it;
}

static nnk_direct_spaces divide_workspace(const nnk_conv_plan *plan, const nnk_direct *it) {
  // Weights that must come from further off are worth a patch that outgrows the L1 cache.
  bool small = it->group_bytes <= SMALL_WEIGHTS;
  int64_t pixel_bytes = plan->conv.group_inputs * it->arithmetic->size;
  // A dilated window shares no rows with the next, so its patch is a longer row.
  int64_t windows = plan->conv.window.dilation[0] > 1 ? 48 : 12;
  int64_t window_bytes = it->steps * it->unit;
  nnk_direct_spaces at = {nnk_fit_patch(
      &plan->conv.window, plan->rows, plan->columns, pixel_bytes,
      small && plan->conv.group_outputs > 16 ? NNK_PATCH_PIXELS / 2 : NNK_PATCH_PIXELS,
      small ? nnk_clamp(windows * window_bytes, 16 << 10, 160 << 10)
            : nnk_clamp(it->group_bytes / 2, 160 << 10, 512 << 10))};
  int64_t pixels = at.patch.y.outputs * at.patch.x.outputs;
  at.totals = nnk_sums_bytes(pixels, it->block);
  at.offsets =
      nnk_conv_then(at.totals, it->wide ? pixels * it->block * (int64_t)sizeof(nnk_total) : 0);
  at.blank = nnk_conv_then(at.offsets, it->steps * (int64_t)sizeof(int32_t));
  at.staged = nnk_conv_then(at.blank, pixel_bytes);
  at.end = nnk_conv_then(at.staged, nnk_patch_bytes(&at.patch));
  return at;
}

static bool suits_inner(const nnk_conv_plan *plan, const nnk_direct *it) {
  if (!it->arithmetic->inner || plan->conv.group_outputs > NNK_FEW_CHANNELS) return false;
  // An infinite input would meet a weight of zero where steps overlap.
  bool overlaps = it->run_steps > 1 && (!nnk_conv_is_float(plan) || plan->conv.relaxed);
  return !it->step_back || overlaps;
}

double nnk_prepare_direct(nnk_conv_plan *plan) {
  nnk_direct it = lay_out(plan);
  if (it.inner && !suits_inner(plan, &it)) return NNK_UNSUITED;
  nnk_direct_spaces at = it.at = divide_workspace(plan, &it);
  double fetching = nnk_fetch_cycles(it.group_bytes);
  int64_t matched_bytes = it.inner || it.wide ? 0 : nnk_matched_bytes(plan);
  if (matched_bytes) {
    it.matched = it.group_bytes;
    it.group_bytes = nnk_conv_then(it.matched, matched_bytes);
  }
  it.slide_pixels = nnk_slide_pixels(plan, &it);
  keep_nnk_direct(plan, &it);

  plan->packed_bytes = nnk_saturating_mul(it.group_bytes, plan->conv.groups);
  plan->workspace_bytes = at.end <= INT32_MAX ? at.end : INT64_MAX;  // offsets are int32
  double vectors = (double)it.channels / (double)it.lanes;
  double pixels = (double)(at.patch.y.outputs * at.patch.x.outputs);
  // A single vector of sums for each pixel waits on its loads, unless it slides.
  double step = fmax(vectors, it.slide_pixels ? 1 : 1.3) * it.arithmetic->cycles;
  double computing = (double)(it.steps * it.digits) * step + (it.inner ? 12 : 4 + 2 * vectors);
  return (double)plan->conv.groups * (computing + fetching / pixels);
}

// Matched weights are mingled with their bias, so a borrower goes without them.
bool nnk_borrow_direct(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance) {
  nnk_direct it = *nnk_direct_of(plan);
  const nnk_direct *lent = nnk_direct_of(lender);
  if (it.arithmetic != lent->arithmetic || it.digits != lent->digits ||
      it.run_taps != lent->run_taps)
    return false;
  it.group_bytes = it.weights;
  it.weights = lent->weights + distance;
  it.drift = lent->group_bytes - it.group_bytes;
  it.matched = 0;
  keep_nnk_direct(plan, &it);
  plan->packed_bytes = nnk_saturating_mul(it.group_bytes, plan->conv.groups);
  return true;
}

static void pack_weight(const nnk_conv_plan *plan, const nnk_direct *it, const nnk_filter *filter,
                        int64_t index, unsigned char *to) {
  if (it->digits == 1) {
    nnk_pack_weight(plan, filter, index, it->arithmetic->weight_size, to);
    return;
  }
  int32_t weight = nnk_integer_weight(plan, filter, index);
  *(int16_t *)to = (int16_t)(weight % 256);
  *(int16_t *)(to + it->digit_bytes) = (int16_t)(weight / 256);
}

void nnk_pack_direct(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const nnk_direct *it = nnk_direct_of(plan);
  unsigned char *group = (unsigned char *)packed + filter->group * it->group_bytes;
  int centre = it->arithmetic->centre;
  nnk_pack_bias_and_scale(plan, filter, centre, group, it->channels, filter->channel);
  if (it->matched) nnk_pack_matched(plan, filter, group + it->matched);
  if (it->wide) {
    nnk_total *bias = (nnk_total *)(group + it->wide_biases) + filter->channel;
    *bias = nnk_conv_is_float(plan)
                ? (nnk_total){.real = filter->real_bias}
                : (nnk_total){.integer = nnk_centred_bias(plan, filter, centre)};
  }
  if (plan->borrows) return;
  int64_t lane = filter->channel % it->panel;
  int64_t panel = filter->channel - lane;
  int64_t step_bytes = nnk_panel_width(it, panel) * it->weight_unit;
  int64_t taps = it->runs * it->run_taps;
  int size = it->arithmetic->weight_size;
  for (int64_t run = 0; run < it->runs; run++) {
    unsigned char *to = group + it->weights + (panel * it->steps + lane) * it->weight_unit;
    int64_t step = run * it->run_steps * step_bytes;
    int64_t last_step = step + (it->run_steps - 1) * step_bytes;
    int64_t byte = 0;
    for (int64_t tap = run * it->run_taps; tap < (run + 1) * it->run_taps; tap++) {
      for (int64_t c = 0; c < plan->conv.group_inputs; c++) {
        pack_weight(plan, it, filter, c * taps + tap, to + step + byte);
        byte += size;
        if (byte < it->weight_unit) continue;
        step += step_bytes;
        byte = step == last_step ? it->step_back : 0;
      }
    }
  }
}
