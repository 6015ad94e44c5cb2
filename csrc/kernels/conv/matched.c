// The inputs are cut into windows of 8 to 16, and a step takes two pairs from one window. A lane's
// two output channels share their pairs. Inputs that find no partner go in spare steps at the end.
#include "kernels/conv/matched.h"

#include <stdlib.h>

#include "kernels/conv/patch.h"
#include "kernels/conv/sums.h"

enum {
  LANES = NNK_MATCHED_LANES,
  PANEL = 2 * LANES,
  WINDOW = NNK_MATCHED_WINDOW,
  LARGEST_PAIR = INT16_MAX / UINT8_MAX,
  MOST_WEIGHTS = 1 << 16,  // more would not stay in the L2 cache
  LEAST_PIXELS = 64,
  PART_BYTES = 10 << 10,
  NONE = -1,
};

// The packed bytes are one aligned flag, set if any panel ran out of spare steps, and then each
// panel: this, its steps' offsets, and its steps.
typedef struct panel {
  uint32_t bias[PANEL];
  int32_t spare_steps;     // in use
  uint8_t filters[LANES];  // how many of each lane's have been packed
} panel;

static int64_t steps_of(const nnk_conv_plan *plan) {
  return nnk_ceil_div(plan->conv.group_inputs, 4);
}

static int64_t most_steps(const nnk_conv_plan *plan) {
  return steps_of(plan) + steps_of(plan) / 8 + 2;
}

static int64_t steps_start(const nnk_conv_plan *plan) {
  return nnk_round_up((int64_t)sizeof(panel) + 4 * most_steps(plan), sizeof(int32_t[LANES]));
}

static int64_t panel_start(const nnk_conv_plan *plan, int64_t channel) {
  int64_t bytes = steps_start(plan) + most_steps(plan) * (int64_t)sizeof(nnk_matched_step);
  return NNK_ALIGNMENT + channel / PANEL * bytes;
}

int64_t nnk_matched_bytes(const nnk_conv_plan *plan) {
  const nnk_conv *conv = &plan->conv;
  bool suits = nnk_microkernels_for(plan->isa)->sweep_matched && plan->in.dtype == NNK_U8 &&
               nnk_weights_fit(plan->weights, 1) && !plan->repacked &&
               (plan->out.dtype == NNK_U8 || plan->out.dtype == NNK_F32) &&
               nnk_conv_terms(conv) == conv->group_inputs && conv->group_inputs >= WINDOW &&
               conv->group_inputs * conv->group_outputs <= MOST_WEIGHTS &&
               nnk_saturating_mul(plan->rows, plan->columns) >= LEAST_PIXELS;
  return suits ? panel_start(plan, conv->group_outputs + PANEL - 1) : 0;
}

// One lane's share of a window.
typedef struct window {
  int count;
  int16_t weights[2][WINDOW];
  uint16_t partners[WINDOW];  // a bit for each input that this one may be paired with
} window;

static const int PRIMES[] = {2, 3, 5, 7};

static int16_t small_factors(int weight) {
  int bits = 0;
  for (size_t i = 0; i < NNK_COUNT(PRIMES); i++) bits |= (weight % PRIMES[i] == 0) << i;
  return (int16_t)bits;
}

// A pair that is too large is still safe if a common factor can be taken out of it.
static void find_partners(window *it) {
  int16_t factors[2][WINDOW];
  for (int v = 0; v < 2; v++)
    for (int i = 0; i < WINDOW; i++) factors[v][i] = small_factors(it->weights[v][i]);
  for (int i = 0; i < it->count; i++) {
    for (int j = 0; j < i; j++) {
      unsigned safe = 1;
      for (int v = 0; v < 2; v++)
        safe &= (abs(it->weights[v][i] + it->weights[v][j]) <= LARGEST_PAIR) |
                ((factors[v][i] & factors[v][j]) != 0);
      it->partners[i] |= safe << j;
      it->partners[j] |= safe << i;
    }
  }
}

// Of the inputs `among`, the one with the fewest partners `left`; or NONE.
static int loneliest(const window *it, unsigned among, unsigned left) {
  if (!among) return NONE;
  int best = 0, fewest = WINDOW;
  for (; among; among &= among - 1) {
    int i = __builtin_ctz(among), count = __builtin_popcount(it->partners[i] & left);
    best = count < fewest ? i : best;
    fewest = count < fewest ? count : fewest;
  }
  return best;
}

// `first` is where the window's first input lies among the bytes that the step loads.
static void put_pair(const window *it, int a, int b, int first, nnk_matched_step *step, int lane,
                     int half) {
  step->inputs[lane][half][0] = (uint8_t)(first + a);
  step->inputs[lane][half][1] = (uint8_t)(first + (b == NONE ? a : b));
  for (int v = 0; v < 2; v++) {
    int left = it->weights[v][a], right = b == NONE ? 0 : it->weights[v][b];
    int factor = abs(left + right) <= LARGEST_PAIR ? 1 : (int)nnk_gcd(abs(left), abs(right));
    step->weights[v][lane][half][0] = (int8_t)(left / factor);
    step->weights[v][lane][half][1] = (int8_t)(right / factor);
    step->factors[v][lane][half] = (int16_t)factor;
  }
}

// The first spare step after step `after` that loads from `offset`, or NONE if they have run out.
static int64_t spare_step(const nnk_conv_plan *plan, panel *head, int64_t after, int32_t offset) {
  int32_t *offsets = (int32_t *)(head + 1);
  int64_t step = nnk_max(after + 1, steps_of(plan)), end = steps_of(plan) + head->spare_steps;
  while (step < end && offsets[step] != offset) step++;
  if (step == most_steps(plan)) return NONE;
  head->spare_steps += step == end;
  offsets[step] = offset;
  return step;
}

// Rearranges one lane of the steps `own`, which hold its weights in the order of their inputs.
// Matching the loneliest first leaves no more over than a full search does, but for rare cases.
static bool match(const nnk_conv_plan *plan, panel *head, nnk_span own, int lane) {
  nnk_matched_step *steps = (void *)((unsigned char *)head + steps_start(plan));
  int64_t inputs = plan->conv.group_inputs;
  int32_t offset = (int32_t)nnk_min(4 * own.begin, inputs - WINDOW);
  window it = {.count = (int)(nnk_min(4 * own.end, inputs) - 4 * own.begin)};
  for (int i = 0; i < it.count; i++) {
    ((int32_t *)(head + 1))[own.begin + i / 4] = offset;
    for (int v = 0; v < 2; v++)
      it.weights[v][i] = steps[own.begin + i / 4].weights[v][lane][i / 2 % 2][i % 2];
  }
  find_partners(&it);
  int64_t step = own.begin - 1;
  for (unsigned left = (1U << it.count) - 1, pairs = 0; left; pairs++) {
    int a = loneliest(&it, left, left);
    left &= ~(1U << a);
    int b = loneliest(&it, it.partners[a] & left, left);
    if (b != NONE) left &= ~(1U << b);
    if (pairs % 2 == 0) step = step + 1 < own.end ? step + 1 : spare_step(plan, head, step, offset);
    if (step == NONE) return false;
    put_pair(&it, a, b, (int)(4 * own.begin - offset), &steps[step], lane, (int)pairs % 2);
  }
  return true;
}

void nnk_pack_matched(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  panel *head = (void *)((unsigned char *)packed + panel_start(plan, filter->channel));
  nnk_matched_step *steps = (void *)((unsigned char *)head + steps_start(plan));
  int lane = (int)(filter->channel % LANES), vector = (int)(filter->channel % PANEL / LANES);
  head->bias[vector * LANES + lane] = (uint32_t)nnk_centred_bias(plan, filter, 0);
  for (int64_t i = 0; i < plan->conv.group_inputs; i++)
    nnk_pack_weight(plan, filter, i, 1, &steps[i / 4].weights[vector][lane][i / 2 % 2][i % 2]);
  bool alone = !vector && filter->channel + LANES >= plan->conv.group_outputs;
  if (++head->filters[lane] < 2 && !alone) return;
  int64_t count = steps_of(plan), windows = nnk_ceil_div(count, WINDOW / 4);
  bool *failed = packed;
  for (int64_t i = 0; i < windows && !*failed; i++)
    *failed = !match(plan, head, (nnk_span){i * count / windows, (i + 1) * count / windows}, lane);
}

static void sweep_panels(const nnk_conv_plan *plan, const unsigned char *packed, const float *scale,
                         nnk_span outputs, nnk_sweep_job *job) {
  for (int64_t c = outputs.begin; c < outputs.end; c += PANEL) {
    const panel *head = (const void *)(packed + panel_start(plan, c));
    job->steps = (nnk_steps){(const int32_t *)(head + 1), steps_of(plan) + head->spare_steps};
    job->weights = (const unsigned char *)head + steps_start(plan);
    job->channels = (int)nnk_min(PANEL, outputs.end - c);
    job->vectors = job->channels > LANES ? 2 : 1;
    job->bias = (const unsigned char *)head->bias;
    job->scale = scale + c;
    nnk_microkernels_for(plan->isa)->sweep_matched(job);
    job->to += PANEL * nnk_dtype_size(job->ending.dtype);
  }
}

// Cuts rows into parts whose inputs stay in the L1 cache from one panel to the next.
static void sweep_rows(const nnk_conv_plan *plan, const void *packed, const float *scale,
                       nnk_span outputs, nnk_sweep_job all) {
  if (all.from_row_stride == all.pixels * all.from_stride &&
      all.to_row_stride == all.pixels * all.to_stride) {
    all.pixels *= all.rows;
    all.rows = 1;
  }
  int64_t most = nnk_max(PART_BYTES / plan->conv.group_inputs, LEAST_PIXELS) & -NNK_MOST_PIXELS;
  nnk_sweep_job job = all;
  for (int64_t y = 0; y < all.rows; y += job.rows) {
    job.rows = nnk_clamp(most / all.pixels, 1, all.rows - y);
    for (int64_t x = 0; x < all.pixels; x += job.pixels) {
      job.pixels = all.pixels - x < most + NNK_MOST_PIXELS ? all.pixels - x : most;
      job.from = all.from + y * all.from_row_stride + x * all.from_stride;
      job.to = all.to + y * all.to_row_stride + x * all.to_stride;
      sweep_panels(plan, packed, scale, outputs, &job);
    }
  }
}

bool nnk_run_matched(const nnk_conv_plan *plan, const void *packed, const float *scale,
                     const nnk_tile *in, const nnk_tile *out, int64_t group, nnk_span outputs) {
  const nnk_conv *conv = &plan->conv;
  const nnk_box *box = &out->box;
  nnk_patch reads = {nnk_axis_of(&conv->window, 0, 1), nnk_axis_of(&conv->window, 1, 1)};
  if (*(const bool *)packed || nnk_length(box->x) < NNK_MOST_PIXELS || reads.y.stride != 1 ||
      !nnk_patch_is_inside(&reads, in, box)) {
    return false;
  }
  nnk_sweep_job job = {.from_stride = in->pixel_stride * reads.x.stride,
                       .from_row_stride = in->row_stride,
                       .to_stride = out->pixel_stride,
                       .to_row_stride = out->row_stride,
                       .pixels = nnk_length(box->x),
                       .ending = nnk_conv_ending(plan)};
  for (int64_t y = box->y.begin; y < box->y.end; y += job.rows) {
    int64_t row = nnk_patch_source(&reads.y, y, 0);
    job.rows = nnk_unwrapped_rows(in, row, row + nnk_unwrapped_rows(out, y, box->y.end));
    job.from = nnk_tile_at(in, row, nnk_patch_source(&reads.x, box->x.begin, 0),
                           group * conv->group_inputs);
    job.to = nnk_tile_at(out, y, box->x.begin, group * conv->group_outputs + outputs.begin);
    sweep_rows(plan, packed, scale, outputs, job);
  }
  return true;
}
