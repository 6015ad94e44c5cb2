// The quantizer, top to bottom.
#include <math.h>

#include "quant/quantizer.h"

// The work, in MACs, that finding the sites at fault may take: to mend them, or only to name them.
static const double mending_budget = 5e11, naming_budget = 2e10;

bool nnk_graph_is_quantized(const nnk_graph *graph) {
  NNK_FOR_NODES(node, graph) {
    if (node->weights.bits || (node->grid.dtype != NNK_NO_DTYPE && !node->keep_float)) return true;
  }
  return false;
}

static nnk_status read_options(nnk_quantizer *q, const nnk_quantize_options *given) {
  nnk_quantize_options *options = &q->options;
  NNK_TRY(NNK_READ_OPTIONS(nnk_quantize_options, options, given, q->diag));
  if (options->min_psnr == 0) options->min_psnr = 40;
  if (options->percentile == 0) options->percentile = 99.99;
  if ((unsigned)options->precision > NNK_QUANT_INT16 || (unsigned)options->ranges > NNK_RANGES_KL ||
      (unsigned)options->rounding > NNK_ROUNDING_NEAREST) {
    return nnk_fail(q->diag, NNK_BAD_INPUT, "the precision, range method or rounding is unknown");
  }
  if (!isfinite(options->min_psnr)) {
    return nnk_fail(q->diag, NNK_BAD_INPUT, "min_psnr must be finite, not %g", options->min_psnr);
  }
  if (!(options->percentile > 50 && options->percentile <= 100)) {
    return nnk_fail(q->diag, NNK_BAD_INPUT, "percentile must be above 50 and at most 100, not %g",
                    options->percentile);
  }
  if (options->precision == NNK_QUANT_INT16 && !q->target->has.int16_activations) {
    return nnk_fail(q->diag, NNK_UNSUPPORTED,
                    "the target '%s' has no 16-bit activations; use \"int8\" or \"auto\"",
                    q->target->name);
  }
  return NNK_OK;
}

// Never 0, which stands for no measurement, nor infinite.
static double psnr_of(double error) { return fmin(fmax(-10 * log10(error), 0.01), 200); }

// Takes the site with the most error off the list of suspects, and returns it; or NULL.
static const nnk_site *take_worst(const nnk_quantizer *q) {
  nnk_site *worst = NULL;
  for (int64_t i = 0; i < q->sites.count; i++) {
    nnk_site *site = q->sites.items[i];
    if (nnk_is_suspect(q, site) && site->error > (worst ? worst->error : 0)) worst = site;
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
  for (int64_t i = 0; i < q->sites.count; i++) {
    if (q->sites.items[i]->bits == 16 && nnk_is_suspect(q, q->sites.items[i])) return true;
  }
  return false;
}

static nnk_status warn(nnk_quantizer *q, double psnr) {
  enum { MOST_NAMED = 3 };
  // It may have been measured before it was widened.
  if (has_wide_suspect(q)) NNK_TRY(nnk_measure_sites(q, naming_budget));
  nnk_bytes text = nnk_bytes_make(q->arena.allocator);
  nnk_bytes_printf(&text, "quantization reached %.1f dB, short of %g dB", psnr,
                   q->options.min_psnr);
  for (int i = 0; i < MOST_NAMED; i++) {
    const nnk_site *worst = take_worst(q);
    if (!worst) break;
    nnk_bytes_printf(&text, "%s the %s of '%s'", i ? "," : ". Most is lost in",
                     worst->is_weights ? "weights" : "values", nnk_layer_name(worst->node));
  }
  nnk_bytes_printf(
      &text, ". %scompare shows each layer's error",
      q->options.precision == NNK_QUANT_AUTO ? "nnkit's " : "Try precision \"auto\"; ");
  nnk_status status = nnk_bytes_status(&text, q->diag);
  if (status == NNK_OK) nnk_log(q->env, NNK_LOG_WARNING, "%s", (const char *)text.data);
  nnk_bytes_release(&text);
  return status;
}

// "auto" aims above min_psnr, because unseen inputs fare worse than the samples, and the more so
// the fewer those are. An error that is measured on a few class scores is also much down to luck.
static double margin(const nnk_quantizer *q) {
  if (q->options.precision != NNK_QUANT_AUTO || q->sample_count == 0) return 0;
  double values = 1;
  for (int64_t i = 0; i < q->judged.count; i++) {
    values += (double)(q->judged.items[i].count * q->trial_count);
  }
  return 2 + 6 / sqrt((double)q->sample_count) + 40 / sqrt(values);
}

static nnk_status reach_quality(nnk_quantizer *q) {
  double goal = pow(10, -(q->options.min_psnr + margin(q)) / 10);
  nnk_trial_error error;
  NNK_TRY(nnk_best_attempt(q, goal, &error));
  if (q->sample_count == 0) return NNK_OK;
  NNK_TRY(nnk_refine_ranges(q, &error));
  if (q->options.precision == NNK_QUANT_AUTO && error.worst > goal) {
    NNK_TRY(nnk_measure_sites(q, mending_budget));
    NNK_TRY(nnk_widen_sites(q, goal, &error));
    if (error.worst > goal) NNK_TRY(nnk_attempt_wide(q, &error));
  } else if (error.worst > goal) {
    NNK_TRY(nnk_measure_sites(q, naming_budget));
  }
  double psnr = psnr_of(error.worst);
  if (is_measurable(q)) {
    q->graph->quality.psnr = psnr;
    nnk_log(q->env, NNK_LOG_INFO, "quantized to %.1f dB, measured on %lld of %lld samples", psnr,
            (long long)q->trial_count, (long long)q->sample_count);
  }
  return psnr < q->options.min_psnr ? warn(q, psnr) : NNK_OK;
}

static nnk_status quantize(nnk_quantizer *q) {
  q->inputs = NNK_NEW(&q->arena, const void *, q->graph->inputs.count);
  if (!q->inputs) return nnk_out_of_memory(q->diag);
  NNK_TRY(nnk_mark_roundings(q));
  nnk_find_channel_axes(q);
  NNK_TRY(nnk_read_choices(q));
  if (q->options.samples.read) {
    NNK_TRY(nnk_plan_trials(q));
    NNK_TRY(nnk_observe_channels(q));
  }
  NNK_TRY(reach_quality(q));
  NNK_TRY(nnk_apply_sites(q, q->graph));
  return nnk_graph_verify(q->graph, q->diag);
}

static nnk_status run_quantizer(nnk_quantizer *q, const nnk_quantize_options *options) {
  NNK_TRY(read_options(q, options));
  if (nnk_graph_is_quantized(q->graph)) {
    nnk_log(q->env, NNK_LOG_INFO, "the model is quantized already, and keeps its scales");
    return NNK_OK;
  }
  NNK_TRY(nnk_graph_expect_static(q->graph, q->diag));
  q->arena = nnk_arena_make(q->graph->arena.allocator);
  nnk_status status = quantize(q);
  nnk_arena_release(&q->arena);
  return status;
}

nnk_status nnk_quantize_graph(nnk_graph *graph, const nnk_quantize_options *options,
                              const nnk_target *target, const nnk_env *env, nnk_diag *diag) {
  nnk_quantizer q = {.graph = graph, .target = target, .env = env, .diag = diag};
  return run_quantizer(&q, options);
}

nnk_status nnk_quantize_spanning(nnk_graph *graph, const nnk_quantize_options *options,
                                 const nnk_target *target, const nnk_env *env, nnk_diag *diag) {
  nnk_quantizer q = {.graph = graph, .target = target, .env = env, .diag = diag, .spanning = true};
  return run_quantizer(&q, options);
}
