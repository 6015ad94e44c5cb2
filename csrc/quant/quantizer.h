// The state that the steps of quantization share, and those steps in their order.
#pragma once

#include <math.h>

#include "ir/build.h"
#include "quant/judge/outputs.h"
#include "quant/observe/histogram.h"
#include "quant/observe/probe.h"
#include "quant/observe/runner.h"
#include "quant/quantize.h"
#include "quant/round/weights.h"
#include "quant/samples/excerpt.h"

typedef struct nnk_channel {
  nnk_range range;                   // over the samples that are used; includes zero
  nnk_range relit[NNK_LIGHT_COUNT];  // the same in each other light
  nnk_range covered;                 // those of them that its grid is to hold
  nnk_range ends, squared_ends;      // the means of each sample's range, and of its square
  double power, magnitude;           // the means of the squares and of the absolute values
  double active;                     // the share of values that are not zero
} nnk_channel;

static inline double nnk_typical_size(const nnk_channel *channel) {
  return channel->active > 0 ? channel->magnitude / channel->active : 0;
}

typedef struct nnk_quant_point nnk_quant_point;

// What is known about one node.
typedef struct nnk_notes {
  nnk_node *reader;  // the last
  bool rounded;      // it gets a grid of its own
  nnk_format given;  // that grid, if the model came with it
  bool summary;      // it is small, and made only of reductions: a squeeze-and-excite gate, say
  uint8_t exact;     // as from nnk_find_exact
  int axis;          // of its channels, or -1
  nnk_tensor_choice choice;
  nnk_remedy_choice remedy;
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
  int bits;        // 8, 16, 24 for two parts, or 32 for not rounded
  bool chosen;     // `bits` may not change
  bool is_weights;
  int64_t index;  // in the list of points

  // What reads these activations.
  bool narrow_only;       // something that takes 8 bits or none
  bool read_as_integers;  // anything but maps and views
  bool read_by_weights;   // a layer that has weights
  bool read_by_network;   // a layer that computes no coordinates
  bool read_for_counts;   // a layer whose results are whole numbers
  double macs;

  bool has_own_grid;  // it is settled, whatever the samples
  nnk_range seen, unseen;
  nnk_format narrow, wide;   // the grids for 8 and 16 bits
  nnk_histogram *histogram;  // if `narrow` is to be chosen from one

  nnk_weights exact, narrow_weights, wide_weights;  // the last two are made when first needed
  nnk_covariance *covariance;

  double error;       // at the outputs, if this alone is rounded,
  int measured_bits;  // to these bits; 0 if it has not been measured
};

static inline double nnk_error_of(const nnk_quant_point *point) {
  return point->bits == point->measured_bits ? point->error : 0;
}

// Mean squared errors over squared peaks.
typedef struct nnk_trial_error {
  double mean;  // over the samples as given, at the worst part of the outputs
  // What choices go by. These count relit samples and confident scores too, and a sample that does
  // far worse than the rest at more than its share, so that none is given up for the others' sake.
  double worst, total;   // over the parts
  nnk_sample *hardest;   // the sample as given with the most error,
  double hardest_error;  // and that error
} nnk_trial_error;

// Never 0, which stands for no measurement, nor infinite.
static inline double nnk_decibels(double error) {
  return fmin(fmax(-10 * log10(error), 0.01), 200);
}

// A dB is worth this share of the time, while there are other means.
#define NNK_THRIFTY_PRICE 0.05
#define NNK_LEAST_GAIN 0.5  // dB

// Whether it is worth dividing the error by `better` to multiply the time by `slower`.
static inline bool nnk_is_worth(double better, double slower, double price) {
  double gain = 10 * log10(better);
  return gain >= NNK_LEAST_GAIN && slower <= pow(1 + price, gain);
}

// How many dB under min_psnr a relit sample may be.
#define NNK_RELIT_ALLOWANCE 4.0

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
  double macs, work;  // of one run; the second counts all else as MACs too

  NNK_LIST(nnk_node) snapshot;  // the nodes before equalization
  bool gains_may_cost;          // whether gains may add steps to maps
  bool gains_declined;          // some would have helped, but they may not
  double reach;  // values more than this many times their channel's typical size are given up

  nnk_excerpt excerpt;  // the float graph, at the size that the samples are studied at
  nnk_sample_set samples;
  unsigned covered_lights;  // a bit for each nnk_light whose samples count towards the ranges
  nnk_sample_list trials;   // the samples that choices are tried on
  // How many times the mean error one sample may have, before it counts for more.
  double slack, relit_slack;
  nnk_judge judge;
} nnk_quantizer;

// What a dB is worth when there are no other means. The caller asked for min_psnr itself, so that
// is worth far more than the margin above it.
static inline double nnk_last_price(const nnk_quantizer *q, const nnk_trial_error *error) {
  bool is_short =
      q->options.precision == NNK_QUANT_AUTO && nnk_decibels(error->worst) < q->options.min_psnr;
  return is_short ? 1 : 0.3;
}

static inline bool nnk_has_samples(const nnk_quantizer *q) { return q->samples.used.count > 0; }

static inline double nnk_work_of_trial(const nnk_quantizer *q) {
  return nnk_is_cut(&q->excerpt) ? q->work * (double)q->excerpt.kept / (double)q->excerpt.rows
                                 : q->work;
}

// A sample's last error, for what is asked of it.
static inline double nnk_weighted_error(const nnk_quantizer *q, const nnk_sample *sample) {
  return sample->error / (sample->light == NNK_AS_GIVEN ? 1 : q->relit_slack);
}

static inline nnk_notes *nnk_notes_of(const nnk_quantizer *q, const nnk_node *node) {
  return &q->notes[nnk_min(node->id, q->note_count)];
}

static inline int64_t nnk_channel_count(const nnk_quantizer *q, const nnk_node *node) {
  return nnk_view_around(&node->shape, nnk_notes_of(q, node)->axis).channels;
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

// ---- observe.c
// The first pass over the samples: the extremes of channels and outputs, and each one's extent. A
// held-out scene that goes far past the others is used after all.
nnk_status nnk_observe_channels(nnk_quantizer *q);
// The second: the histograms and covariances that the points have made room for.
nnk_status nnk_observe_points(nnk_quantizer *q);

// Which values a range is to hold.
typedef struct nnk_coverage {
  double reach;    // none above this many times their channel's typical size
  bool unseen;     // those to be expected from further samples too
  bool as_given;   // none of the relit samples', even in a light that is covered
  bool any_light;  // all of those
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

// ---- protect.c: settles the activation points that must not be rounded as others are.
nnk_status nnk_protect_points(nnk_quantizer *q);

// ---- ranges.c: min-max grids with room for histograms, and then the grids that those suggest.
nnk_status nnk_set_plain_ranges(nnk_quantizer *q);
void nnk_choose_cautious_ranges(nnk_quantizer *q);
void nnk_set_narrow_range(const nnk_quantizer *q, nnk_quant_point *point, nnk_range range);
// Clips more for as long as that lowers `*error`.
nnk_status nnk_refine_ranges(nnk_quantizer *q, nnk_trial_error *error);

// ---- trial.c
// Chooses the trial samples, and records what the float graph gives for them.
nnk_status nnk_plan_trials(nnk_quantizer *q);
nnk_status nnk_add_trials(nnk_quantizer *q, nnk_sample_list samples);

// Runs a clone of the graph after `edit`, in `arithmetic` or, if that is NULL, in nnkit's own. If
// it `records`, each sample's `error` is set.
typedef nnk_status nnk_graph_edit(nnk_quantizer *q, nnk_graph *graph);
nnk_status nnk_try_graph(nnk_quantizer *q, nnk_graph_edit *edit, const nnk_arithmetic *arithmetic,
                         nnk_sample_list samples, bool records, nnk_trial_error *error);
// Runs the graph as the points now say, on some samples or on the trial samples.
nnk_status nnk_run_on(nnk_quantizer *q, nnk_sample_list samples, nnk_trial_error *error);
nnk_status nnk_run_trial(nnk_quantizer *q, nnk_trial_error *error);
// The same with the state carried from each sample to the next.
nnk_status nnk_run_in_order(nnk_quantizer *q, nnk_sample_list samples);
// The target's cycles for the graph as the points now say.
nnk_status nnk_time_trial(nnk_quantizer *q, double *cycles);

// ---- attempt.c: all of the above, from equalization on. It tries harder while above `goal`.
nnk_status nnk_best_attempt(nnk_quantizer *q, double goal, nnk_trial_error *error);

// ---- blame.c
// Sets the `error` of each point that may lose much and lacks one, within a budget of work. Those
// are the points of 8 bits and, if `wide_too`, of 16.
nnk_status nnk_measure_points(nnk_quantizer *q, bool wide_too, double budget);

// ---- widen.c
// Widens the cheapest set of measured points that brings `*error` down to `goal`, each by one step.
// If it is `wary`, it takes back the last rounds where they gain little.
nnk_status nnk_widen_points(nnk_quantizer *q, double goal, bool wary, bool *changed,
                            nnk_trial_error *error);

// ---- headroom.c
// Before any attempt: covers each light in which clipping alone would come near the goal.
nnk_status nnk_cover_other_light(nnk_quantizer *q, double goal);
nnk_status nnk_spend_on_headroom(nnk_quantizer *q, double goal, nnk_trial_error *error);
nnk_status nnk_tighten_headroom(nnk_quantizer *q, double goal, nnk_trial_error *error);

// ---- remedies.c: these do nothing in nnkit's own arithmetic.
// The hints that a node gets from the remedies whose bits are set in `remedies`.
uint32_t nnk_remedy_hints(const nnk_quantizer *q, const nnk_node *node, uint32_t remedies);
// Gives a node of q->graph, or of a clone, those that have been taken or chosen for it.
void nnk_apply_remedies(const nnk_quantizer *q, nnk_node *node);
// Takes those that are worth their time. They are worth more if `generous`.
nnk_status nnk_try_remedies(nnk_quantizer *q, double goal, bool generous, nnk_trial_error *error);
nnk_status nnk_drop_remedies(nnk_quantizer *q, double goal, nnk_trial_error *error);

// ---- mend.c: all of those, in the order of their prices.
nnk_status nnk_mend(nnk_quantizer *q, double goal, nnk_trial_error *error);

// ---- metric.c: the lower of the caller's metric's means over the used and the held-out samples.
nnk_status nnk_measure_metric(nnk_quantizer *q, double *score);

// ---- report.c
typedef struct nnk_verdict {
  nnk_trial_error used, held_out;
  double foreseen;  // the error of new inputs, or of these if none is held out
  double metric;    // NaN if there is none
} nnk_verdict;

static inline bool nnk_misses_metric(const nnk_quantizer *q, const nnk_verdict *verdict) {
  return verdict->metric < q->options.metric.least;
}

// From the samples' errors, and the means in a verdict.
double nnk_foreseen_error(const nnk_quantizer *q, const nnk_verdict *verdict);
// Fills in the graph's quality, and warns of a shortfall or refuses it.
nnk_status nnk_report_quality(nnk_quantizer *q, const nnk_verdict *verdict);

// ---- stream.c
bool nnk_has_state(const nnk_graph *graph);
// Replaces the samples' errors, and the verdict's means, by those of a model on its own state.
nnk_status nnk_measure_stream(nnk_quantizer *q, nnk_verdict *verdict);

typedef struct nnk_carried {
  const nnk_node *source;  // NULL for an input that is not state
  void *now, *next;
} nnk_carried;

// Takes a trial's state from one run to the next. All zeros does nothing.
typedef struct nnk_carrier {
  const nnk_graph *graph;
  nnk_carried *states;  // by input
  bool has_run;
} nnk_carrier;

nnk_status nnk_end_at_state_too(nnk_graph *graph, nnk_diag *diag);
// For a probe of such a graph, before it is compiled.
nnk_status nnk_carrier_open(const nnk_quantizer *q, nnk_probe *probe, nnk_carrier *carrier);
void nnk_carrier_note(nnk_carrier *carrier, const nnk_node *node, const void *values);
void nnk_carrier_feed(nnk_carrier *carrier, const void **inputs);
