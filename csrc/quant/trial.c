// Trying a choice of precisions: its error on the calibration samples, and its cost on the target.
#include <math.h>

#include "quant/quantizer.h"
#include "quant/score.h"
#include "sim/simulate.h"
#include "tiling/schedule.h"

enum { MOST_TRIAL_SAMPLES = 32, MOST_KEPT_VALUES = 1 << 16 };

static const double trial_work = 1e11;

// Judges the last float32 tensors: those before any cast, arg-max or image stage at the end.
static nnk_status find_judged(nnk_quantizer *q) {
  bool *at_end = NNK_NEW(&q->arena, bool, q->graph->id_count);
  if (!at_end) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < q->graph->outputs.count; i++) {
    at_end[q->graph->outputs.items[i].node->id] = true;
  }
  for (const nnk_node *node = q->graph->last; node; node = node->previous) {
    int64_t elements = nnk_shape_elements(&node->shape);
    if (!at_end[node->id] || node->input_count == 0 || elements == 0) continue;
    if (node->dtype != NNK_F32 || node->keep_float) {
      for (int i = 0; i < node->input_count; i++) at_end[node->inputs[i]->id] = true;
      continue;
    }
    nnk_judged judged = {.node = node, .range = {INFINITY, -INFINITY}};
    judged.stride = nnk_even_stride(elements, MOST_KEPT_VALUES);
    judged.count = nnk_ceil_div(elements, judged.stride);
    judged.values = NNK_NEW(&q->arena, float, judged.count * q->trial_count);
    if (!judged.values || !NNK_PUSH(&q->arena, &q->judged, judged)) {
      return nnk_out_of_memory(q->diag);
    }
  }
  for (int64_t i = 0; i < q->judged.count; i++) {
    nnk_notes_of(q, q->judged.items[i].node)->judged = &q->judged.items[i];
  }
  return NNK_OK;
}

nnk_status nnk_plan_trials(nnk_quantizer *q) {
  q->trial_count = (int64_t)fmin(fmax(trial_work / (q->work + 1), 2), MOST_TRIAL_SAMPLES);
  int64_t known = q->options.samples.count;
  if (known > 0) q->trial_count = nnk_min(q->trial_count, known);
  q->trial_stride = nnk_max(known / q->trial_count, 1);
  return find_judged(q);
}

void nnk_record_reference(nnk_quantizer *q, int64_t sample, const nnk_node *node,
                          const float *values) {
  nnk_judged *judged = nnk_notes_of(q, node)->judged;
  int64_t trial = sample / q->trial_stride;
  if (!judged || sample % q->trial_stride != 0 || trial >= q->trial_count) return;
  for (int64_t i = 0; i < judged->count; i++) {
    float value = values[i * judged->stride];
    judged->values[trial * judged->count + i] = value;
    if (isfinite(value)) judged->range = nnk_range_union(judged->range, (nnk_range){value, value});
  }
}

typedef struct tally {
  const nnk_quantizer *q;
  int64_t trial;
  double *squares;  // for each judged tensor, in units of its range
  double *finite;   // for each: the shares of its float values that are, summed over the samples
} tally;

static void observe_error(void *user, const nnk_node *node, const void *data) {
  const tally *t = user;
  const nnk_judged *judged = nnk_notes_of(t->q, node)->judged;
  const float *got = data, *want = judged->values + t->trial * judged->count;
  double peak = nnk_peak(judged->range), squares = 0, finite = 0;
  for (int64_t i = 0; i < judged->count; i++) {
    double error = ((double)got[i * judged->stride] - want[i]) / peak;
    if (isfinite(want[i])) squares += isfinite(error) ? error * error : 1;
    finite += isfinite(want[i]) ? 1 : 0;
  }
  t->squares[judged - t->q->judged.items] += squares / (double)judged->count;
  t->finite[judged - t->q->judged.items] += finite / (double)judged->count;
}

static nnk_status run_samples(nnk_quantizer *q, nnk_probe *probe, int64_t samples,
                              nnk_trial_error *error) {
  tally t = {.q = q, .squares = NNK_NEW(&probe->arena, double, q->judged.count)};
  t.finite = NNK_NEW(&probe->arena, double, q->judged.count);
  if (!t.squares || !t.finite) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < q->judged.count; i++) probe->watched[q->judged.items[i].node->id] = true;
  NNK_TRY(nnk_probe_compile(probe, q->env, q->diag));
  for (t.trial = 0; t.trial < samples; t.trial++) {
    int64_t index = t.trial * q->trial_stride;
    NNK_TRY(nnk_read_sample(q->graph, &q->options.samples, index, q->inputs, NULL, q->diag));
    NNK_TRY(nnk_probe_run(probe, q->inputs, observe_error, &t, q->diag));
  }
  *error = (nnk_trial_error){0};
  for (int64_t i = 0; i < q->judged.count; i++) {
    double mean = t.finite[i] > 0 ? t.squares[i] / t.finite[i] : 0;
    error->worst = fmax(error->worst, mean);
    error->total += mean;
  }
  return NNK_OK;
}

nnk_status nnk_run_trial(nnk_quantizer *q, int64_t samples, nnk_trial_error *error) {
  nnk_graph *graph = NULL;
  NNK_TRY(nnk_graph_clone(q->graph, true, &graph, q->diag));
  nnk_probe probe;
  nnk_status status = nnk_probe_make(graph, &probe, q->diag);
  if (status == NNK_OK) status = nnk_apply_sites(q, graph);
  if (status == NNK_OK) status = run_samples(q, &probe, samples, error);
  nnk_probe_release(&probe);
  nnk_graph_destroy(graph);
  return status;
}

static nnk_status time_graph(const nnk_quantizer *q, const nnk_graph *graph, double *cycles) {
  nnk_env quiet = nnk_quiet_env(q->env);
  nnk_program *program = NULL;
  NNK_TRY(nnk_schedule(graph, &(nnk_schedule_options){.target = q->target, .env = &quiet}, &program,
                       q->diag));
  nnk_timing timing;
  nnk_status status =
      nnk_time_program(program, &(nnk_timing_options){.env = &quiet}, &timing, q->diag);
  if (status == NNK_OK) {
    *cycles = (double)timing.cycles;
    nnk_arena_release(&timing.arena);
  }
  nnk_program_release(program);
  return status;
}

nnk_status nnk_time_trial(nnk_quantizer *q, double *cycles) {
  nnk_graph *graph = NULL;
  NNK_TRY(nnk_graph_clone(q->graph, true, &graph, q->diag));
  nnk_status status = nnk_apply_sites(q, graph);
  if (status == NNK_OK) status = time_graph(q, graph, cycles);
  nnk_graph_destroy(graph);
  return status;
}
