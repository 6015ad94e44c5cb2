// Matches inputs into pairs as the weights are packed, and runs the sweep over them.
//
// A panel has one regular iteration for every four inputs. Those are cut into windows of 8 to 16
// inputs, and each lane is matched within each window. An input that finds no partner takes a pair
// to itself, and the pairs that then overflow their window go in spare iterations at the end.
#include "kernels/conv/fast/matched.h"

#include <stdlib.h>

enum {
  LANES = NNK_MATCHED_LANES,
  VECTORS = 2,  // in a panel
  PANEL = VECTORS * LANES,
  WINDOW = NNK_MATCHED_WINDOW,
  DEPTH = 4,  // inputs in an iteration: two pairs
  LARGEST_PAIR = INT16_MAX / UINT8_MAX,
  NONE = -1,
};

// ---- The layout: a flag that is set if any panel ran out of spare iterations, and then the
// panels.

// A panel starts with this, and its iterations follow at the next whole vector.
typedef struct panel {
  uint32_t bias[PANEL];
  int32_t spares_in_use;
  uint8_t filters_packed[LANES];  // of each lane's two
  int32_t offsets[];              // for each iteration, the first input of its window
} panel;

static int64_t regular_iterations(const nnk_conv_plan *plan) {
  return nnk_ceil_div(plan->conv.group_inputs, DEPTH);
}

static int64_t most_iterations(const nnk_conv_plan *plan) {
  int64_t regular = regular_iterations(plan);
  return regular + regular / NNK_MATCHED_ITERATIONS_PER_SPARE + NNK_MATCHED_LEAST_SPARES;
}

static int64_t header_bytes(const nnk_conv_plan *plan) {
  int64_t offsets_bytes = most_iterations(plan) * (int64_t)sizeof(int32_t);
  return nnk_round_up((int64_t)sizeof(panel) + offsets_bytes, sizeof(int32_t[LANES]));
}

// The offset of the panel that holds an output channel.
static int64_t panel_offset(const nnk_conv_plan *plan, int64_t channel) {
  int64_t iterations_bytes = most_iterations(plan) * (int64_t)sizeof(nnk_matched_iteration);
  return NNK_ALIGNMENT + channel / PANEL * (header_bytes(plan) + iterations_bytes);
}

static nnk_matched_iteration *iterations_of(const nnk_conv_plan *plan, const panel *header) {
  return (nnk_matched_iteration *)((const unsigned char *)header + header_bytes(plan));
}

// Where an input's weight lies before its lane is matched: in the order of the inputs.
static int8_t *unmatched_weight(nnk_matched_iteration *iterations, int vector, int lane,
                                size_t input) {
  size_t within = input % DEPTH;
  return &iterations[input / DEPTH].weights[vector][lane][within / 2][within % 2];
}

bool nnk_suits_matched(const nnk_conv_plan *plan, const nnk_direct *direct) {
  (void)direct;
  const nnk_conv *conv = &plan->conv;
  bool types_suit = plan->in.dtype == NNK_U8 && nnk_weights_fit(plan->weights, 1) &&
                    (plan->out.dtype == NNK_U8 || plan->out.dtype == NNK_F32);
  bool is_1x1 = nnk_conv_terms(conv) == conv->group_inputs;
  bool sizes_suit = conv->group_inputs >= WINDOW &&
                    conv->group_inputs * conv->group_outputs <= NNK_MATCHED_MOST_WEIGHTS &&
                    nnk_saturating_mul(plan->rows, plan->columns) >= NNK_MATCHED_LEAST_PIXELS;
  return types_suit && is_1x1 && sizes_suit && !plan->repacked;
}

int64_t nnk_matched_bytes(const nnk_conv_plan *plan) {
  return panel_offset(plan, nnk_round_up(plan->conv.group_outputs, PANEL));
}

// ---- Matching. A set of a window's inputs is a bit mask.

// One lane's share of a window.
typedef struct window {
  int count;    // of inputs
  int skipped;  // bytes loaded before the first: the last window's load moves back to stay inside
  int16_t weights[VECTORS][WINDOW];
  uint16_t partners[WINDOW];  // the inputs that each may be paired with
} window;

typedef struct pair {
  int first, second;  // `second` is NONE for an input that found no partner
} pair;

// A bit for each small prime that divides the weight.
static int16_t small_factors(int weight) {
  static const int PRIMES[] = {2, 3, 5, 7};
  int bits = 0;
  for (size_t i = 0; i < NNK_COUNT(PRIMES); i++) bits |= (weight % PRIMES[i] == 0) << i;
  return (int16_t)bits;
}

// Two inputs may pair if that is safe in both output channels. Weights that are too large are still
// safe if a common factor can be taken out of them. The weights are as good as random, so this
// avoids branches.
static void find_partners(window *it) {
  int16_t factors[VECTORS][WINDOW];
  for (int v = 0; v < VECTORS; v++)
    for (int i = 0; i < WINDOW; i++) factors[v][i] = small_factors(it->weights[v][i]);
  for (int i = 0; i < it->count; i++) {
    for (int j = 0; j < i; j++) {
      unsigned safe = 1;
      for (int v = 0; v < VECTORS; v++) {
        bool small = abs(it->weights[v][i] + it->weights[v][j]) <= LARGEST_PAIR;
        bool share_a_factor = (factors[v][i] & factors[v][j]) != 0;
        safe &= small | share_a_factor;
      }
      it->partners[i] |= safe << j;
      it->partners[j] |= safe << i;
    }
  }
}

// The candidate with the fewest partners among the unpaired inputs, or NONE if there are none.
static int loneliest(const window *it, unsigned candidates, unsigned unpaired) {
  if (!candidates) return NONE;
  int best = 0, fewest = WINDOW;
  for (; candidates; candidates &= candidates - 1) {
    int input = __builtin_ctz(candidates);
    int partners = __builtin_popcount(it->partners[input] & unpaired);
    best = partners < fewest ? input : best;
    fewest = partners < fewest ? partners : fewest;
  }
  return best;
}

// Matching the loneliest first leaves no more over than a full search does, but for rare cases.
static pair take_pair(const window *it, unsigned *unpaired) {
  int first = loneliest(it, *unpaired, *unpaired);
  *unpaired &= ~(1U << first);
  int second = loneliest(it, it->partners[first] & *unpaired, *unpaired);
  if (second != NONE) *unpaired &= ~(1U << second);
  return (pair){first, second};
}

// `slot` is which of the lane's two pairs this becomes. A lone input is paired with a weight of 0.
static void store_pair(const window *it, pair inputs, nnk_matched_iteration *to, int lane,
                       int slot) {
  bool alone = inputs.second == NONE;
  to->inputs[lane][slot][0] = (uint8_t)(it->skipped + inputs.first);
  to->inputs[lane][slot][1] = (uint8_t)(it->skipped + (alone ? inputs.first : inputs.second));
  for (int v = 0; v < VECTORS; v++) {
    int first = it->weights[v][inputs.first];
    int second = alone ? 0 : it->weights[v][inputs.second];
    int factor = abs(first + second) <= LARGEST_PAIR ? 1 : (int)nnk_gcd(abs(first), abs(second));
    to->weights[v][lane][slot][0] = (int8_t)(first / factor);
    to->weights[v][lane][slot][1] = (int8_t)(second / factor);
    to->factors[v][lane][slot] = (int16_t)factor;
  }
}

// The first spare iteration after `previous` that loads from `offset`: one that another lane has
// opened, or else a new one. NONE if they have run out.
static int64_t next_spare(const nnk_conv_plan *plan, panel *header, int64_t previous,
                          int32_t offset) {
  int64_t in_use = regular_iterations(plan) + header->spares_in_use;
  for (int64_t i = nnk_max(previous + 1, regular_iterations(plan)); i < in_use; i++)
    if (header->offsets[i] == offset) return i;
  if (in_use == most_iterations(plan)) return NONE;
  header->spares_in_use++;
  header->offsets[in_use] = offset;
  return in_use;
}

// Rearranges one lane of the regular iterations `own`, which make a window. Returns false if the
// spare iterations ran out.
static bool match_window(const nnk_conv_plan *plan, panel *header, nnk_span own, int lane) {
  nnk_matched_iteration *iterations = iterations_of(plan, header);
  nnk_span inputs = {DEPTH * own.begin, nnk_min(DEPTH * own.end, plan->conv.group_inputs)};
  int32_t offset = (int32_t)nnk_min(inputs.begin, plan->conv.group_inputs - WINDOW);
  for (int64_t i = own.begin; i < own.end; i++) header->offsets[i] = offset;

  window it = {.count = (int)nnk_length(inputs), .skipped = (int)(inputs.begin - offset)};
  for (int i = 0; i < it.count; i++)
    for (int v = 0; v < VECTORS; v++)
      it.weights[v][i] = *unmatched_weight(iterations + own.begin, v, lane, i);
  find_partners(&it);

  unsigned unpaired = (1U << it.count) - 1;
  for (int64_t at = own.begin; unpaired; at++) {
    if (at >= own.end) at = next_spare(plan, header, at - 1, offset);
    if (at == NONE) return false;
    for (int slot = 0; slot < 2 && unpaired; slot++)
      store_pair(&it, take_pair(&it, &unpaired), &iterations[at], lane, slot);
  }
  return true;
}

// The windows are as even as they can be, since a short one has few partners to offer.
static bool match_lane(const nnk_conv_plan *plan, panel *header, int lane) {
  int64_t count = regular_iterations(plan), windows = nnk_ceil_div(count, WINDOW / DEPTH);
  for (int64_t i = 0; i < windows; i++) {
    nnk_span own = {i * count / windows, (i + 1) * count / windows};
    if (!match_window(plan, header, own, lane)) return false;
  }
  return true;
}

// Filters come in any order, and a lane is matched when the last of its own has come.
void nnk_pack_matched(const nnk_conv_plan *plan, const nnk_filter *filter, void *weights) {
  panel *header = (panel *)((unsigned char *)weights + panel_offset(plan, filter->channel));
  nnk_matched_iteration *iterations = iterations_of(plan, header);
  int lane = (int)(filter->channel % LANES), vector = (int)(filter->channel % PANEL / LANES);
  header->bias[filter->channel % PANEL] = (uint32_t)nnk_centred_bias(plan, filter, 0);
  for (int64_t i = 0; i < plan->conv.group_inputs; i++)
    nnk_pack_weight(plan, filter, i, 1, unmatched_weight(iterations, vector, lane, i));

  header->filters_packed[lane]++;
  bool is_only_filter = vector == 0 && filter->channel + LANES >= plan->conv.group_outputs;
  bool lane_is_complete = is_only_filter || header->filters_packed[lane] == VECTORS;
  bool *failed = weights;
  if (lane_is_complete && !*failed) *failed = !match_lane(plan, header, lane);
}

// ---- Running

static const unsigned char *matched_weights(const nnk_fast_args *group) {
  return group->packed + nnk_direct_of(group->plan)->fast_weights;
}

// Takes the pixels of `args` through every panel.
static void sweep_panels(const nnk_fast_args *group, nnk_matched_loop *loop, nnk_sweep_args *args) {
  const nnk_conv_plan *plan = group->plan;
  const unsigned char *weights = matched_weights(group);
  const float *scales = nnk_packed_scales(group->packed, nnk_direct_of(plan)->channels);
  for (int64_t c = group->channels.begin; c < group->channels.end; c += PANEL) {
    const panel *header = (const panel *)(weights + panel_offset(plan, c));
    args->iterations =
        (nnk_iterations){header->offsets, regular_iterations(plan) + header->spares_in_use};
    args->weights = (const unsigned char *)iterations_of(plan, header);
    args->channels = (int)nnk_min(PANEL, group->channels.end - c);
    args->vectors = args->channels > LANES ? 2 : 1;
    args->bias = (const unsigned char *)header->bias;
    args->scale = scales + c;
    loop(args);
    args->to += PANEL * group->out->channel_stride;
  }
}

// Cuts rows into parts whose inputs stay in the L1 cache from one panel to the next.
static void sweep_rows(const nnk_fast_args *group, nnk_matched_loop *loop, nnk_sweep_args all) {
  nnk_join_rows(&all);
  int64_t cached_pixels = NNK_MATCHED_PART_BYTES / group->plan->conv.group_inputs;
  int64_t most = nnk_max(cached_pixels, NNK_MATCHED_LEAST_PIXELS) & -NNK_MOST_PIXELS;
  nnk_sweep_args part = all;
  for (int64_t y = 0; y < all.rows; y += part.rows) {
    part.rows = nnk_clamp(most / all.pixels, 1, all.rows - y);
    for (int64_t x = 0; x < all.pixels; x += part.pixels) {
      int64_t left = all.pixels - x;
      bool rest_would_be_too_short = left - most < NNK_MOST_PIXELS;
      part.pixels = rest_would_be_too_short ? left : most;
      part.from = all.from + y * all.from_row_stride + x * all.from_stride;
      part.to = all.to + y * all.to_row_stride + x * all.to_stride;
      sweep_panels(group, loop, &part);
    }
  }
}

bool nnk_run_matched(const nnk_fast_args *group, nnk_matched_loop *loop) {
  const nnk_conv *conv = &group->plan->conv;
  const nnk_tile *in = group->packer->in, *out = group->out;
  const nnk_box *box = &out->box;
  nnk_patch reads = {nnk_axis_of(&conv->window, 0, 1), nnk_axis_of(&conv->window, 1, 1)};
  bool matching_failed = *(const bool *)matched_weights(group);
  if (matching_failed || nnk_length(box->x) < NNK_MOST_PIXELS || reads.y.stride != 1 ||
      !nnk_patch_is_inside(&reads, in, box)) {
    return false;
  }
  nnk_sweep_args args = {.from_stride = in->pixel_stride * reads.x.stride,
                         .from_row_stride = in->row_stride,
                         .to_stride = out->pixel_stride,
                         .to_row_stride = out->row_stride,
                         .pixels = nnk_length(box->x),
                         .ending = nnk_conv_ending(group->plan)};
  int64_t first_column = nnk_patch_source(&reads.x, box->x.begin, 0);
  int64_t first_input = group->group * conv->group_inputs;
  int64_t first_output = group->group * conv->group_outputs + group->channels.begin;
  for (int64_t y = box->y.begin; y < box->y.end; y += args.rows) {
    int64_t row = nnk_patch_source(&reads.y, y, 0);
    args.rows = nnk_unwrapped_rows(in, row, row + nnk_unwrapped_rows(out, y, box->y.end));
    args.from = nnk_tile_at(in, row, first_column, first_input);
    args.to = nnk_tile_at(out, y, box->x.begin, first_output);
    sweep_rows(group, loop, args);
  }
  return true;
}
