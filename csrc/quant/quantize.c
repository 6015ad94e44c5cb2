// The quantizer, top to bottom.
#include <math.h>

#include "quant/options.h"
#include "quant/quantizer.h"

// The work, in MACs, that finding the points at fault may take: to mend them, or only to name them.
static const double mending_budget = 5e11, naming_budget = 2e10;

// Below this many dB a picture is visibly ruined.
static const double least_usable_psnr = 30;

static bool is_on_grid(const nnk_node *operand) {
  return operand->weights.bits || nnk_grid_of(operand).dtype != NNK_NO_DTYPE;
}

bool nnk_graph_has_grids(const nnk_graph *graph) {
  NNK_FOR_NODES(node, graph) {
    if (!node->keep_float && (node->weights.bits || node->grid.dtype != NNK_NO_DTYPE)) return true;
  }
  return false;
}

static bool lacks_grids(const nnk_quantizer *q, const nnk_node *node) {
  if (node->keep_float || node->dtype != NNK_F32) return false;
  if (q->arithmetic && nnk_is(node, pool)) return !is_on_grid(node->inputs[0]);
  return nnk_is_layer(node) && nnk_node_macs(node) > 0 &&
         !(is_on_grid(node->inputs[0]) && is_on_grid(node->inputs[1]));
}

// What this quantizer left in float, it was told to. Any other model with a float layer among its
// quantized tensors is only partly done.
static bool is_quantized(const nnk_quantizer *q) {
  bool ours = q->graph->quality.psnr > 0 || q->graph->quality.placeholders, partly = false;
  NNK_FOR_NODES(node, q->graph) {
    ours |= node->gains != NULL;
    partly |= lacks_grids(q, node);
  }
  return nnk_graph_has_grids(q->graph) && (ours || !partly);
}

static void say_what_is_ignored(const nnk_quantizer *q) {
  static const char kept[] = "the model is quantized already; it keeps its scales";
  bool has_narrow = false;
  NNK_FOR_NODES(node, q->graph) has_narrow |= node->grid.dtype == NNK_U8 && !node->keep_float;
  if (q->options.choice_count > 0) {
    nnk_log(q->env, NNK_LOG_WARNING,
            "%s, whatever `scheme` and `overrides` say. Give the float model", kept);
  } else if (q->options.precision == NNK_QUANT_INT16 && has_narrow) {
    nnk_log(q->env, NNK_LOG_WARNING, "%s, and is not int16", kept);
  } else {
    nnk_log(q->env, NNK_LOG_INFO, "%s", kept);
  }
}

static nnk_status read_options(nnk_quantizer *q, const nnk_quantize_options *given) {
  nnk_quantize_options *options = &q->options;
  NNK_TRY(NNK_READ_OPTIONS(nnk_quantize_options, options, given, q->diag));
  NNK_TRY(nnk_complete_quant_options(options, q->diag));
  if (options->precision == NNK_QUANT_INT16 && !q->target->has.int16_activations) {
    return nnk_fail(q->diag, NNK_UNSUPPORTED,
                    "the target '%s' has no 16-bit activations; use \"int8\" or \"auto\"",
                    q->target->name);
  }
  return NNK_OK;
}

// Never 0, which stands for no measurement, nor infinite.
static double psnr_of(double error) { return fmin(fmax(-10 * log10(error), 0.01), 200); }

// Takes the point with the most error off the list of suspects, and returns it; or NULL.
static const nnk_quant_point *take_worst(const nnk_quantizer *q) {
  nnk_quant_point *worst = NULL;
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    if (nnk_is_suspect(q, point) && point->error > (worst ? worst->error : 0)) worst = point;
  }
  if (worst) worst->error = 0;
  return worst;
}

// An output that is all NaN or Inf has no PSNR, and then neither has the worst output.
static bool is_measurable(const nnk_quantizer *q) {
  for (int64_t i = 0; i < q->judged.count; i++) {
    if (q->judged.items[i].range.low > q->judged.items[i].range.high) return false;
  }
  return true;
}

static bool has_wide_suspect(const nnk_quantizer *q) {
  for (int64_t i = 0; i < q->points.count; i++) {
    if (q->points.items[i]->bits == 16 && nnk_is_suspect(q, q->points.items[i])) return true;
  }
  return false;
}

// Whether the quantizer was free to choose. A caller who fixes a range or 8 bits has chosen for it.
static bool is_automatic(const nnk_quantize_options *options) {
  for (size_t i = 0; i < options->choice_count; i++) {
    const nnk_tensor_choice *choice = &options->choices[i];
    if (choice->bits == 8 || choice->weight_bits == 8 || nnk_choice_has_range(choice)) return false;
  }
  return options->precision == NNK_QUANT_AUTO;
}

static void describe_shortfall(const nnk_quantizer *q, const nnk_trial_error *error,
                               nnk_bytes *text) {
  enum { MOST_NAMED = 3 };
  double psnr = psnr_of(error->mean);
  nnk_bytes_printf(text, "quantization reached %.1f dB", psnr);
  if (psnr >= q->options.min_psnr) {
    nnk_bytes_printf(text, ", but only %.1f dB on sample %lld", psnr_of(error->hardest_error),
                     (long long)error->hardest->index);
  }
  nnk_bytes_printf(text, ", short of %g dB", q->options.min_psnr);
  for (int i = 0; i < MOST_NAMED; i++) {
    const nnk_quant_point *worst = take_worst(q);
    if (!worst) break;
    nnk_bytes_printf(text, "%s the %s of '%s'", i ? "," : ". Most is lost in",
                     worst->is_weights ? "weights" : "values", nnk_layer_name(worst->node));
  }
}

// A result that is short of the goal gets a warning. One that nobody asked for and nobody could use
// is an error.
static nnk_status judge(nnk_quantizer *q, const nnk_trial_error *error) {
  double psnr = psnr_of(error->mean), usable = fmin(q->options.min_psnr, least_usable_psnr);
  if (psnr >= q->options.min_psnr && psnr_of(error->hardest_error) >= usable) return NNK_OK;
  bool refused = psnr < usable && is_automatic(&q->options);
  // It may have been measured before it was widened.
  if (has_wide_suspect(q)) NNK_TRY(nnk_measure_points(q, naming_budget));
  nnk_bytes text = nnk_bytes_make(q->arena.allocator);
  describe_shortfall(q, error, &text);
  if (refused) {
    nnk_bytes_printf(&text,
                     ". To accept less, lower min_psnr (--min-psnr) or name a precision, such as "
                     "\"int16\"; compare then shows each layer's error");
  } else {
    nnk_bytes_printf(
        &text, ". %scompare shows each layer's error",
        q->options.precision == NNK_QUANT_AUTO ? "nnkit's " : "Try precision \"auto\"; ");
  }
  nnk_status status = nnk_bytes_status(&text, q->diag);
  const char *message = (const char *)text.data;
  if (status == NNK_OK && refused) status = nnk_fail(q->diag, NNK_UNSUPPORTED, "%s", message);
  if (status == NNK_OK) nnk_log(q->env, NNK_LOG_WARNING, "%s", message);
  nnk_bytes_release(&text);
  return status;
}

// "auto" aims above min_psnr, because unseen inputs fare worse than the samples, and the more so
// the fewer those are. An error that is measured on a few class scores is also much down to luck.
static double margin(const nnk_quantizer *q) {
  if (q->options.precision != NNK_QUANT_AUTO || q->samples.count == 0) return 0;
  double values = 1;
  for (int64_t i = 0; i < q->judged.count; i++) {
    values += (double)(q->judged.items[i].count * q->trial_count);
  }
  return 2 + 6 / sqrt((double)q->samples.count) + 40 / sqrt(values);
}

static nnk_status mend(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  if (error->worst <= goal) return NNK_OK;
  if (q->options.precision != NNK_QUANT_AUTO) {
    NNK_TRY(nnk_tighten_headroom(q, goal, naming_budget, error));
    if (q->options.precision == NNK_QUANT_INT16) NNK_TRY(nnk_try_remedies(q, goal, true, error));
    return nnk_measure_points(q, naming_budget);
  }
  NNK_TRY(nnk_try_remedies(q, goal, false, error));
  if (error->worst <= goal) return NNK_OK;
  NNK_TRY(nnk_measure_points(q, mending_budget));
  NNK_TRY(nnk_widen_points(q, goal, error));
  NNK_TRY(nnk_tighten_headroom(q, goal, mending_budget, error));
  NNK_TRY(nnk_try_remedies(q, goal, true, error));
  return error->worst > goal ? nnk_attempt_wide(q, goal, mending_budget, error) : NNK_OK;
}

// Choices are tried on a few samples. One of the others that then misses the goal joins those.
static nnk_status review(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  enum { MOST_ADDED = 3 };
  for (int added = 0;; added++) {
    bool reached = error->worst <= goal;
    NNK_TRY(nnk_review_samples(q, error));
    if (!reached || error->hardest_error / q->slack <= goal || added == MOST_ADDED) return NNK_OK;
    NNK_TRY(nnk_add_trial(q, error->hardest));
    NNK_TRY(nnk_run_trial(q, q->trial_count, error));
    NNK_TRY(mend(q, goal, error));
  }
}

static uint32_t starting_remedies(const nnk_quantizer *q) {
  if (!q->arithmetic) return 0;
  if (q->samples.count > 0) return q->arithmetic->first_remedies;
  return q->options.precision == NNK_QUANT_AUTO ? q->arithmetic->blind_remedies : 0;
}

static nnk_status reach_quality(nnk_quantizer *q) {
  double goal = pow(10, -(q->options.min_psnr + margin(q)) / 10);
  // The margin is for the mean: one sample need only reach min_psnr.
  q->slack = margin(q) > 0 ? pow(10, margin(q) / 10) : 1 / NNK_LEAST_SAMPLE_SHARE;
  nnk_trial_error error;
  q->remedies = starting_remedies(q);
  NNK_TRY(nnk_best_attempt(q, goal, &error));
  if (q->samples.count == 0) return NNK_OK;
  NNK_TRY(nnk_refine_ranges(q, &error));
  NNK_TRY(mend(q, goal, &error));
  NNK_TRY(nnk_drop_remedies(q, goal, &error));
  if (q->trial_count < q->samples.count) NNK_TRY(review(q, goal, &error));
  if (is_measurable(q)) {
    q->graph->quality.psnr = psnr_of(error.mean);
    nnk_log(q->env, NNK_LOG_INFO, "quantized to %.1f dB on %lld samples", q->graph->quality.psnr,
            (long long)q->samples.count);
  }
  return judge(q, &error);
}

static nnk_status quantize(nnk_quantizer *q) {
  q->inputs = NNK_NEW(&q->arena, const void *, q->graph->inputs.count);
  if (!q->inputs) return nnk_out_of_memory(q->diag);
  NNK_TRY(nnk_place_roundings(q));
  nnk_find_channel_axes(q);
  NNK_TRY(nnk_read_choices(q));
  if (q->options.samples.read) {
    NNK_TRY(nnk_list_samples(q));
    NNK_TRY(nnk_find_judged(q));
    NNK_TRY(nnk_observe_channels(q));
    NNK_TRY(nnk_plan_trials(q));
  }
  NNK_TRY(reach_quality(q));
  NNK_TRY(nnk_apply_points(q, q->graph));
  return nnk_graph_verify(q->graph, q->diag);
}

static nnk_status run_quantizer(nnk_quantizer *q, const nnk_quantize_options *options) {
  NNK_TRY(read_options(q, options));
  if (is_quantized(q)) {
    say_what_is_ignored(q);
    return NNK_OK;
  }
  NNK_TRY(nnk_graph_expect_static(q->graph, q->diag));
  q->arena = nnk_arena_make(q->graph->arena.allocator);
  nnk_status status = quantize(q);
  nnk_arena_release(&q->arena);
  return status;
}

nnk_status nnk_quantize_in(const nnk_arithmetic *arithmetic, nnk_graph *graph,
                           const nnk_quantize_options *options, const nnk_target *target,
                           const nnk_env *env, nnk_diag *diag) {
  nnk_quantizer q = {
      .graph = graph, .target = target, .env = env, .diag = diag, .arithmetic = arithmetic};
  return run_quantizer(&q, options);
}

nnk_status nnk_quantize_graph(nnk_graph *graph, const nnk_quantize_options *options,
                              const nnk_target *target, const nnk_env *env, nnk_diag *diag) {
  return nnk_quantize_in(NULL, graph, options, target, env, diag);
}
