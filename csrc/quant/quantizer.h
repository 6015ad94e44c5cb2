// The state that the steps of quantization share, and those steps in their order.
#pragma once

#include "ir/build.h"
#include "quant/observe/histogram.h"
#include "quant/observe/probe.h"
#include "quant/quantize.h"
#include "quant/round/weights.h"

typedef struct nnk_channel {
  nnk_range range;               // over all samples; includes zero
  nnk_range ends, squared_ends;  // the means of each sample's range, and of its square
  double power, magnitude;       // the means of the squares and of the absolute values
  double active;                 // the share of values that are not zero
} nnk_channel;

static inline double nnk_typical_size(const nnk_channel *channel) {
  return channel->active > 0 ? channel->magnitude / channel->active : 0;
}

typedef struct nnk_quant_point nnk_quant_point;
typedef struct nnk_judged nnk_judged;

// What is known about one node.
typedef struct nnk_notes {
  nnk_node *reader;  // the last
  bool rounded;      // it gets a grid of its own
  nnk_format given;  // that grid, if the model came with it
  bool summary;      // it is small, and made only of reductions: a squeeze-and-excite gate, say
  int axis;          // of its channels, or -1
  nnk_tensor_choice choice;
  // The last choice to reach its rounding, if that named another tensor.
  const nnk_tensor_choice *indirect_choice;
  nnk_channel *channels;          // of a rounded node, if there are samples
  double spacing;                 // as from nnk_common_spacing
  double floor;                   // values below this make no difference to its readers
  nnk_quant_point *point;         // of the grid that its values lie on, or NULL
  nnk_quant_point *weight_point;  // of a layer that has weights
  nnk_judged *judged;
} nnk_notes;

// One choice of precision: a layer's weights, or the activations that share a grid.
struct nnk_quant_point {
  nnk_node *node;  // the layer, or the last of the activations
  int bits;        // 8, 16, or 32 for not rounded
  bool fixed;      // `bits` may not change
  bool is_weights;
  int64_t index;  // in the list of points

  nnk_range seen, unseen;
  nnk_format narrow, wide;   // the grids for 8 and 16 bits
  nnk_histogram *histogram;  // if `narrow` is to be chosen from one

  nnk_weights exact, narrow_weights, wide_weights;  // the last two are made when first needed
  nnk_covariance *covariance;

  double error;  // at the outputs, if this alone is rounded, as it was when measured
};

typedef struct nnk_sample {
  int64_t index;  // in the caller's order
  uint64_t hash;  // of its contents
  double extent;  // how far it drives the tensors: the sum of the logarithms of their peaks
} nnk_sample;

// A tensor by which quality is judged, and a spread of its float values for each trial sample and
// then for one more.
struct nnk_judged {
  const nnk_node *node;
  int64_t stride, count;
  float *values;
  nnk_range range;
};

// Mean squared errors over squared ranges, so that a PSNR is -10 log10 of one.
typedef struct nnk_trial_error {
  double mean;  // over the samples, at the worst judged tensor: the figure that is reported
  // What choices go by. These count a sample that does far worse than the rest at more than its
  // share, so that none is given up for the others' sake.
  double worst, total;        // over the judged tensors
  const nnk_sample *hardest;  // the sample with the most error,
  double hardest_error;       // and that error
} nnk_trial_error;

typedef struct nnk_quantizer {
  nnk_graph *graph;
  nnk_quantize_options options;
  const nnk_target *target;
  const nnk_env *env;
  nnk_diag *diag;
  nnk_arena arena;
  const nnk_arithmetic *arithmetic;  // NULL for nnkit's own
  uint32_t remedies;                 // bit i is set if the arithmetic's remedy i is taken

  nnk_notes *notes;  // by node id, and one more for the constants that are made later
  int note_count;
  NNK_LIST(nnk_quant_point *) points;
  double work;  // of one run, in MACs or the like

  NNK_LIST(nnk_node) snapshot;  // the nodes before equalization
  bool gains_may_cost;          // whether gains may add steps to maps
  bool gains_declined;          // some would have helped, but they may not
  double reach;  // values more than this many times their channel's typical size are given up

  const void **inputs;  // the sample in hand
  NNK_LIST(nnk_sample) samples;
  const nnk_sample **trials;  // the samples that choices are tried on, the most telling first
  int64_t trial_count;
  double slack;  // how many times the mean error one sample may have, before it counts for more
  NNK_LIST(nnk_judged) judged;
} nnk_quantizer;

static inline nnk_notes *nnk_notes_of(const nnk_quantizer *q, const nnk_node *node) {
  return &q->notes[nnk_min(node->id, q->note_count)];
}

// Whether a node is a layer whose weights are the quantizer's to round and to scale.
static inline bool nnk_has_float_weights(const nnk_node *node) {
  return nnk_is_layer(node) && !node->keep_float && nnk_has_weights(node) &&
         !node->inputs[1]->weights.bits;
}

// After marking: whether other layers have the same weights. Those then have one point, and no
// gains.
static inline bool nnk_shares_weights(const nnk_node *layer) { return layer->inputs[1]->uses > 1; }

static inline bool nnk_choice_has_range(const nnk_tensor_choice *choice) {
  return choice->low != 0 || choice->high != 0;
}

// ---- placement.c: decides which results are rounded, and gives each layer constants of its own.
nnk_status nnk_place_roundings(nnk_quantizer *q);

// ---- axes.c
// The axis of `node` that is axis `axis` of its inputs, if the node keeps those channels apart and
// a gain on them passes through it; otherwise -1.
int nnk_axis_through(const nnk_node *node, int axis);
void nnk_find_channel_axes(nnk_quantizer *q);

// ---- choices.c: attaches the caller's choices to nodes.
nnk_status nnk_read_choices(nnk_quantizer *q);
// After equalization: fails unless every node has the gains that were chosen for it.
nnk_status nnk_check_chosen_gains(const nnk_quantizer *q);

// ---- samples.c
// Reads each sample once, refuses NaN and Inf, and sorts them.
nnk_status nnk_list_samples(nnk_quantizer *q);
void nnk_sort_samples(nnk_quantizer *q);  // by falling extent, and then by contents
nnk_status nnk_take_sample(nnk_quantizer *q, const nnk_sample *sample);  // into q->inputs

// ---- observe.c
// The first pass over the samples: the extremes of channels and outputs, and each one's extent.
nnk_status nnk_observe_channels(nnk_quantizer *q);
// The second: the histograms and covariances that the points have made room for.
nnk_status nnk_observe_points(nnk_quantizer *q);

// Which values a range is to hold.
typedef struct nnk_coverage {
  double reach;  // none above this many times their channel's typical size
  bool unseen;   // those to be expected from further samples too
} nnk_coverage;

nnk_range nnk_channel_range(const nnk_channel *channel, nnk_coverage coverage);
nnk_range nnk_node_range(const nnk_quantizer *q, nnk_node *node,
                         nnk_coverage coverage);  // with gains

// ---- equalize.c chooses node->gains, and rescale.c changes constants and maps to match.
nnk_status nnk_equalize(nnk_quantizer *q);
bool nnk_can_scale_result(const nnk_quantizer *q, const nnk_node *node, bool *costs_a_step);
int nnk_spare_multiplies(const nnk_node *node);  // by new operands, that a map has room for
nnk_status nnk_apply_gains(nnk_quantizer *q);

// ---- points.c
nnk_status nnk_make_points(nnk_quantizer *q);
// The points of a layer's two operands; either may be NULL.
void nnk_operand_points(const nnk_quantizer *q, const nnk_node *layer, nnk_quant_point *points[2]);
// Whether the target can run a layer whose operands have these numbers of bits.
bool nnk_target_multiplies(const nnk_target *target, int x_bits, int w_bits);
// Marks `graph`, which is q->graph or a clone of it, as the points now say.
nnk_status nnk_apply_points(nnk_quantizer *q, nnk_graph *graph);

// ---- ranges.c: min-max grids with room for histograms, and then the grids that those suggest.
nnk_status nnk_set_plain_ranges(nnk_quantizer *q);
void nnk_choose_cautious_ranges(nnk_quantizer *q);
// Clips more for as long as that lowers `*error`.
nnk_status nnk_refine_ranges(nnk_quantizer *q, nnk_trial_error *error);

// ---- trial.c
nnk_status nnk_find_judged(nnk_quantizer *q);
// Chooses the trial samples from the sorted ones, and records what the float graph gives for them.
nnk_status nnk_plan_trials(nnk_quantizer *q);
// Makes `sample` the first trial sample, in place of the last.
nnk_status nnk_add_trial(nnk_quantizer *q, const nnk_sample *sample);

// Runs the graph as the points now say, on the first `samples` trial samples.
nnk_status nnk_run_trial(nnk_quantizer *q, int64_t samples, nnk_trial_error *error);
// The same in nnkit's own arithmetic, where a point with 32 bits adds no error.
nnk_status nnk_run_plain_trial(nnk_quantizer *q, int64_t samples, nnk_trial_error *error);
// As nnk_run_trial, on every sample.
nnk_status nnk_review_samples(nnk_quantizer *q, nnk_trial_error *error);
// The target's cycles for the graph as the points now say.
nnk_status nnk_time_trial(nnk_quantizer *q, double *cycles);

// ---- attempt.c: all of the above, from equalization on. It tries harder while above `goal`.
nnk_status nnk_best_attempt(nnk_quantizer *q, double goal, nnk_trial_error *error);
// Starts again with 16-bit activations throughout, and keeps those or the present mix.
nnk_status nnk_attempt_wide(nnk_quantizer *q, double goal, double budget, nnk_trial_error *error);

// ---- blame.c
// Whether a point may lose much: it has 8 bits, or a range of the caller's, which may clip.
bool nnk_is_suspect(const nnk_quantizer *q, const nnk_quant_point *point);
// Sets the `error` of each suspect, within a budget of work.
nnk_status nnk_measure_points(nnk_quantizer *q, double budget);

// ---- widen.c: widens the cheapest set of points that brings `*error` down to `goal`.
nnk_status nnk_widen_points(nnk_quantizer *q, double goal, nnk_trial_error *error);

// ---- remedies.c: these do nothing in nnkit's own arithmetic.
nnk_status nnk_tighten_headroom(nnk_quantizer *q, double goal, double budget,
                                nnk_trial_error *error);
// Takes those that are worth their time. They are worth more if `generous`.
nnk_status nnk_drop_remedies(nnk_quantizer *q, double goal, nnk_trial_error *error);
nnk_status nnk_try_remedies(nnk_quantizer *q, double goal, bool generous, nnk_trial_error *error);
