// Convolution as a matrix product that reads its left operand straight from a patch, through a
// pointer for each pixel and an offset for each step of the sum. "direct" has an output channel in
// each lane, and takes every convolution; "inner", for very few output channels, has its lanes
// along the sum.
#include <math.h>

#include "kernels/conv/patch.h"
#include "kernels/conv/sums.h"

enum {
  MOST_PIXELS = 192,        // in a patch
  MOST_FLOAT_STEPS = 4096,  // longer float sums are made in parts
  SMALL_WEIGHTS = 1 << 17,  // bytes that stay in the L2 cache from one patch to the next
};

// The workspace, as offsets.
typedef struct spaces {
  nnk_patch patch;
  int64_t totals, offsets, blank, staged, end;  // the sums come first
} spaces;

// Everything that follows from the plan. A sum is `runs` runs of operands that lie side by side in
// the patch, each rounded up to whole steps with weights of zero. For "inner", the last step
// of a run steps back instead of overrunning it.
typedef struct __attribute__((may_alias)) layout {
  const nnk_microkernels *kernels;
  const nnk_arithmetic *arithmetic;
  bool inner;
  int64_t depth, unit;  // inputs in one channel's step, and their bytes
  int64_t weight_unit;
  int64_t lanes, panel;  // channels in a vector of sums, and in a panel
  int64_t step_back;     // in bytes
  int64_t run_taps, runs, run_steps, steps;
  bool wide;           // sums are made in parts, and totalled in 64 bits
  int64_t part_steps;  // at most
  int64_t digits;      // 2 if weights are split into a low byte and the rest
  int64_t digit_bytes;
  int64_t channels;                           // of a group, in whole vectors
  int64_t wide_biases, weights, group_bytes;  // offsets in a group's packed bytes, and their count
  bool fetches;  // the weights are likely to come from beyond the L2 cache
  spaces at;
} layout;

NNK_KEPT_IN_PLAN(layout)

static const nnk_arithmetic *arithmetic_of(const nnk_conv_plan *plan) {
  const nnk_microkernels *kernels = nnk_microkernels_for(plan->isa);
  if (nnk_conv_is_float(plan)) return &kernels->reals;
  if (!nnk_weights_fit(plan->weights, 1)) return &kernels->words;
  if (kernels->bytes.size && plan->in.dtype == NNK_U8) return &kernels->bytes;
  // A matrix times a vector waits on memory.
  bool vector = plan->rows == 1 && plan->columns == 1 && plan->algorithm != &nnk_conv_inner;
  return kernels->compact.size && vector ? &kernels->compact : &kernels->words;
}

static int64_t exact_steps(const nnk_conv_plan *plan, const layout *it) {
  int64_t largest_weight = it->digits == 2 ? 256 : nnk_reach(plan->weights);
  int64_t largest_input = plan->in.dtype == NNK_I16 ? 32768 : it->arithmetic->centre ? 128 : 255;
  return INT32_MAX / (largest_input * largest_weight * it->depth);
}

static layout lay_out(const nnk_conv_plan *plan) {
  const nnk_window *window = &plan->conv.window;
  layout it = {nnk_microkernels_for(plan->isa), arithmetic_of(plan), .digits = 1};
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
  it.wide_biases = 2 * nnk_channel_array_bytes(it.channels);
  it.weights = it.wide_biases * (it.wide ? 2 : 1);
  it.digit_bytes = nnk_saturating_mul(it.steps * it.weight_unit, it.channels);
  it.group_bytes = nnk_conv_then(it.weights, nnk_saturating_mul(it.digit_bytes, it.digits));
  it.fetches = it.group_bytes > SMALL_WEIGHTS || (plan->rows <= 16 && plan->columns <= 16);
  return it;
}

// The width of the panel that starts at `channel`: the last may be narrower than the rest.
static int64_t panel_width(const layout *it, int64_t channel) {
  return nnk_min(it->panel, it->channels - channel);
}

// A sum in parts, in the type of its kind.
typedef union total {
  double real;
  int64_t integer;
} total;

static spaces divide_workspace(const nnk_conv_plan *plan, const layout *it) {
  // Weights that must come from further off are worth a patch that outgrows the L1 cache.
  bool small = it->group_bytes <= SMALL_WEIGHTS;
  int64_t pixel_bytes = plan->conv.group_inputs * it->arithmetic->size;
  int64_t window_bytes = it->steps * it->unit;
  spaces at = {
      nnk_fit_patch(&plan->conv.window, plan->rows, plan->columns, pixel_bytes,
                    small && plan->conv.group_outputs > 16 ? MOST_PIXELS / 2 : MOST_PIXELS,
                    small ? nnk_clamp(12 * window_bytes, 16 << 10, 160 << 10) : 160 << 10)};
  int64_t pixels = at.patch.y.outputs * at.patch.x.outputs;
  at.totals = nnk_sums_bytes(pixels);
  at.offsets = nnk_conv_then(at.totals, it->wide ? pixels * NNK_BLOCK * (int64_t)sizeof(total) : 0);
  at.blank = nnk_conv_then(at.offsets, it->steps * (int64_t)sizeof(int32_t));
  at.staged = nnk_conv_then(at.blank, pixel_bytes);
  at.end = nnk_conv_then(at.staged, nnk_patch_bytes(&at.patch));
  return at;
}

static bool suits_inner(const nnk_conv_plan *plan, const layout *it) {
  if (!it->arithmetic->inner || plan->conv.group_outputs > NNK_FEW_CHANNELS) return false;
  // An infinite input would meet a weight of zero where steps overlap.
  bool overlaps = it->run_steps > 1 && (!nnk_conv_is_float(plan) || plan->conv.relaxed);
  return !it->step_back || overlaps;
}

static double prepare(nnk_conv_plan *plan) {
  layout it = lay_out(plan);
  if (it.inner && !suits_inner(plan, &it)) return NNK_UNSUITED;
  spaces at = it.at = divide_workspace(plan, &it);
  keep_layout(plan, &it);

  plan->packed_bytes = nnk_saturating_mul(it.group_bytes, plan->conv.groups);
  plan->workspace_bytes = at.end <= INT32_MAX ? at.end : INT64_MAX;  // offsets are int32
  double vectors = (double)it.channels / (double)it.lanes;
  double pixels = (double)(at.patch.y.outputs * at.patch.x.outputs);
  // A single vector of sums for each pixel waits on its loads.
  double step = fmax(vectors, 1.3) * it.arithmetic->cycles;
  double computing = (double)(it.steps * it.digits) * step + (it.inner ? 12 : 4 + 2 * vectors);
  return (double)plan->conv.groups * (computing + nnk_fetch_cycles(it.group_bytes) / pixels);
}

static void pack_weight(const nnk_conv_plan *plan, const layout *it, const nnk_filter *filter,
                        int64_t index, unsigned char *to) {
  if (it->digits == 1) {
    nnk_pack_weight(plan, filter, index, it->arithmetic->weight_size, to);
    return;
  }
  int32_t weight = nnk_integer_weight(plan, filter, index);
  *(int16_t *)to = (int16_t)(weight % 256);
  *(int16_t *)(to + it->digit_bytes) = (int16_t)(weight / 256);
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const layout *it = layout_of(plan);
  unsigned char *group = (unsigned char *)packed + filter->group * it->group_bytes;
  int centre = it->arithmetic->centre;
  nnk_pack_bias_and_scale(plan, filter, centre, group, it->channels, filter->channel);
  if (it->wide) {
    total *bias = (total *)(group + it->wide_biases) + filter->channel;
    *bias = nnk_conv_is_float(plan) ? (total){.real = filter->real_bias}
                                    : (total){.integer = nnk_centred_bias(plan, filter, centre)};
  }
  int64_t lane = filter->channel % it->panel;
  int64_t panel = filter->channel - lane;
  int64_t step_bytes = panel_width(it, panel) * it->weight_unit;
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

// One call's state.
typedef struct work {
  const nnk_conv_plan *plan;
  const layout *it;
  const nnk_patch *patch;
  nnk_stager stager;
  const nnk_tile *out;
  nnk_sum_bounds bounds;
  unsigned char *sums, *staged;
  total *totals;
  int32_t *offsets;
  const unsigned char *packed;  // the current group's
  int64_t pixels;               // in the current patch
  int64_t staged_columns;       // of the patch that `from` points into; 0 if it points at the input
  int64_t sums_listed;          // entries of `to_sums`
  const unsigned char *from[MOST_PIXELS + NNK_MOST_PIXELS];
  unsigned char *to_sums[MOST_PIXELS + NNK_MOST_PIXELS], *to_out[MOST_PIXELS + NNK_MOST_PIXELS];
} work;

static void list_offsets(const work *w) {
  const nnk_patch *patch = w->patch;
  int32_t *offset = w->offsets;
  int64_t steps = w->it->run_steps;
  int64_t unit = w->it->unit;
  for (int64_t ky = 0; ky < patch->y.taps; ky++) {
    for (int64_t kx = 0; kx < patch->x.taps; kx += w->it->run_taps) {
      int64_t start = ky * patch->y.tap_step * nnk_patch_row_bytes(patch) +
                      kx * patch->x.tap_step * patch->pixel_bytes;
      for (int64_t i = 0; i < steps; i++) *offset++ = (int32_t)(start + i * unit);
      offset[-1] -= (int32_t)w->it->step_back;
    }
  }
}

// A 1x1 convolution can read its input where it lies, if that is already in the form to multiply.
static bool reads_in_place(const work *w, const nnk_box *box) {
  const nnk_arithmetic *arithmetic = w->it->arithmetic;
  const nnk_tile *in = w->stager.in;
  return w->it->steps * w->it->unit - w->it->step_back == w->patch->pixel_bytes &&
         w->patch->y.taps * w->patch->x.taps == 1 &&
         (in->format.dtype != NNK_U8 || !arithmetic->centre) &&
         nnk_patch_is_inside(w->patch, in, box);
}

// `box` has the input's channels.
static void point_at_inputs(work *w, const nnk_box *box) {
  const nnk_patch *patch = w->patch;
  const nnk_tile *in = w->stager.in;
  bool in_place = reads_in_place(w, box);
  if (!in_place) nnk_stage_patch(&w->stager, patch, box, w->staged);
  if (!in_place && w->staged_columns == nnk_length(box->x) &&
      w->pixels == nnk_length(box->y) * w->staged_columns)
    return;
  w->staged_columns = in_place ? 0 : nnk_length(box->x);
  ptrdiff_t stride =
      in_place ? in->pixel_stride * patch->x.stride : patch->pixel_bytes * patch->x.step;
  int64_t columns = nnk_length(box->x);
  const unsigned char **from = w->from;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    const unsigned char *row =
        in_place ? nnk_tile_at(in, nnk_patch_source(&patch->y, y, 0),
                               nnk_patch_source(&patch->x, box->x.begin, 0), box->c.begin)
                 : w->staged + (y - box->y.begin) * patch->y.step * nnk_patch_row_bytes(patch);
    for (int64_t x = 0; x < columns; x++) *from++ = row + x * stride;
  }
  w->pixels = from - w->from;
  for (int i = 0; i < NNK_MOST_PIXELS; i++) from[i] = from[-1];
}

static void point_at_outputs(work *w, const nnk_box *box) {
  int64_t columns = nnk_length(box->x);
  ptrdiff_t stride = w->out->pixel_stride;
  unsigned char **to = w->to_out;
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    unsigned char *row = nnk_tile_at(w->out, y, box->x.begin, w->out->box.c.begin);
    for (int64_t x = 0; x < columns; x++) *to++ = row + x * stride;
  }
  for (int i = 0; i < NNK_MOST_PIXELS; i++) to[i] = to[-1];
}

static void point_at_sums(work *w) {
  int64_t most = w->patch->y.outputs * w->patch->x.outputs;
  int64_t end = w->pixels + NNK_MOST_PIXELS;
  for (int64_t p = w->sums_listed; p < end; p++) {
    w->to_sums[p] = w->sums + nnk_min(p, most) * NNK_BLOCK_BYTES;
  }
  w->sums_listed = nnk_max(w->sums_listed, end);
}

// Channels count from the group's first, here and below. The job has the group's weights, and
// sends channel c to its to_shift + 4 * c.
static void multiply_panels(const work *w, nnk_multiply_job job, nnk_span channels,
                            nnk_span steps) {
  const layout *it = w->it;
  job.from = w->from;
  job.pixels = w->pixels;
  job.offsets = w->offsets + steps.begin;
  job.steps = nnk_length(steps);
  ptrdiff_t shift = job.to_shift;
  const unsigned char *weights = job.weights;
  int64_t panel = it->panel;
  for (int64_t c = channels.begin & -panel; c < channels.end; c += panel) {
    int64_t width = panel_width(it, c);
    job.weights = weights + (c * it->steps + steps.begin * width) * it->weight_unit;
    job.vectors = (int)(width / it->lanes);
    job.bias = it->wide ? NULL : w->packed + 4 * c;
    job.to_shift = shift + 4 * c;
    job.ahead = it->fetches ? width * it->steps * it->weight_unit : 0;
    (it->inner ? it->arithmetic->inner : it->arithmetic->multiply)(&job);
  }
}

static void add_part(const work *w, nnk_span lanes, int64_t factor, const total *start,
                     int64_t start_stride) {
  for (int64_t p = 0; p < w->pixels; p++, start += start_stride) {
    total *totals = w->totals + p * NNK_BLOCK;
    const void *sums = w->to_sums[p];
    for (int64_t i = lanes.begin; nnk_conv_is_float(w->plan) && i < lanes.end; i++) {
      totals[i].real = start[i].real + ((const float *)sums)[i];
    }
    for (int64_t i = lanes.begin; !nnk_conv_is_float(w->plan) && i < lanes.end; i++) {
      totals[i].integer = nnk_wrapping_add(start[i].integer, factor * ((const int32_t *)sums)[i]);
    }
  }
}

// Leaves the totals, and the same rounded to floats in place of the sums.
static void sum_in_parts(const work *w, nnk_multiply_job job, int64_t block, nnk_span channels) {
  const layout *it = w->it;
  nnk_span lanes = {channels.begin - block, channels.end - block};
  const total *start = (const total *)(w->packed + it->wide_biases) + block;
  for (int64_t digit = 0; digit < it->digits; digit++, job.weights += it->digit_bytes) {
    for (int64_t step = 0; step < it->steps; step += it->part_steps, start = w->totals) {
      multiply_panels(w, job, channels, nnk_span_from(step, it->part_steps, it->steps));
      add_part(w, lanes, digit ? 256 : 1, start, start == w->totals ? NNK_BLOCK : 0);
    }
  }
  bool real = nnk_conv_is_float(w->plan);
  for (int64_t p = 0; p < w->pixels; p++) {
    const total *totals = w->totals + p * NNK_BLOCK;
    float *sums = (float *)w->to_sums[p];
    for (int64_t i = lanes.begin; i < lanes.end; i++) {
      sums[i] = real ? (float)totals[i].real : (float)totals[i].integer;
    }
  }
}

static void store_totals(const work *w, const total *totals, const nnk_box *box) {
  for (int64_t y = box->y.begin; y < box->y.end; y++) {
    for (int64_t x = box->x.begin; x < box->x.end; x++, totals += NNK_BLOCK) {
      int64_t *to = nnk_tile_at(w->out, y, x, box->c.begin);
      for (int64_t c = 0; c < nnk_length(box->c); c++) to[c] = totals[c].integer;
    }
  }
}

// `channels` lie in one block; the group's first is the output's channel `first`.
static void run_block(work *w, nnk_box box, int64_t first, nnk_span channels) {
  point_at_sums(w);
  int64_t block = channels.begin & -NNK_BLOCK;
  nnk_multiply_job job = {
      .to = w->to_sums, .to_shift = -4 * block, .weights = w->packed + w->it->weights};
  if (w->it->wide) {
    sum_in_parts(w, job, block, channels);
  } else {
    multiply_panels(w, job, channels, (nnk_span){0, w->it->steps});
  }
  box.c = (nnk_span){first + channels.begin, first + channels.end};
  if (w->plan->out.dtype == NNK_I64) {
    store_totals(w, w->totals + channels.begin - block, &box);
    return;
  }
  nnk_sums sums = {.first = w->sums + 4 * (channels.begin - block),
                   .row_stride = nnk_length(box.x) * NNK_BLOCK_BYTES,
                   .real = w->it->wide || nnk_conv_is_float(w->plan),
                   .scale = nnk_packed_scales(w->packed, w->it->channels) + channels.begin};
  nnk_finish_box(w->plan, &sums, &box, w->out);
}

// Floats in whole panels go straight to the output. Returns the channel at which that stopped.
static int64_t run_straight(work *w, const nnk_box *box, int64_t first, nnk_span channels) {
  int64_t panel = w->it->panel;
  if (channels.end != w->it->channels) channels.end &= -panel;
  if (!nnk_conv_is_float(w->plan) || w->it->wide || w->it->inner ||
      (channels.begin & (panel - 1)) || channels.end <= channels.begin) {
    return channels.begin;
  }
  point_at_outputs(w, box);
  nnk_multiply_job job = {.to = w->to_out,
                          .to_shift = 4 * (first - w->out->box.c.begin),
                          .weights = w->packed + w->it->weights,
                          .bounds = nnk_unless_unbounded(&w->bounds)};
  multiply_panels(w, job, channels, (nnk_span){0, w->it->steps});
  return channels.end;
}

static void run_group(work *w, int64_t group) {
  const nnk_conv *conv = &w->plan->conv;
  const nnk_box *all = &w->out->box;
  nnk_span channels = nnk_group_channels(conv, all->c, group);
  int64_t first = group * conv->group_outputs;
  nnk_box box = {.c = {group * conv->group_inputs, (group + 1) * conv->group_inputs}};
  for (int64_t y = all->y.begin; y < all->y.end; y = box.y.end) {
    box.y = nnk_span_from(y, w->patch->y.outputs, all->y.end);
    for (int64_t x = all->x.begin; x < all->x.end; x = box.x.end) {
      box.x = nnk_span_from(x, w->patch->x.outputs, all->x.end);
      point_at_inputs(w, &box);
      for (int64_t c = run_straight(w, &box, first, channels); c < channels.end;) {
        nnk_span block = nnk_rest_of_block(c, channels.end);
        run_block(w, box, first, block);
        c = block.end;
      }
    }
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  unsigned char *space = workspace;
  work w;  // not zeroed, for the sake of its arrays
  w.plan = plan;
  w.it = layout_of(plan);
  const spaces *at = &w.it->at;
  w.patch = &at->patch;
  w.stager = (nnk_stager){.in = in, .stage = w.it->arithmetic->stage};
  w.stager.blank = nnk_make_blank(plan->in, plan->conv.group_inputs, space + at->blank);
  w.out = out;
  w.bounds = nnk_conv_bounds(plan);
  w.sums = space;
  w.totals = (total *)(space + at->totals);
  w.offsets = (int32_t *)(space + at->offsets);
  w.staged = space + at->staged;
  w.staged_columns = 0;
  list_offsets(&w);
  w.sums_listed = 0;
  int64_t outputs = plan->conv.group_outputs;
  for (int64_t group = out->box.c.begin / outputs; group * outputs < out->box.c.end; group++) {
    w.packed = (const unsigned char *)packed + group * w.it->group_bytes;
    run_group(&w, group);
  }
}

const nnk_conv_algorithm nnk_conv_direct = {"direct", prepare, pack, run};
const nnk_conv_algorithm nnk_conv_inner = {"inner", prepare, pack, run};
