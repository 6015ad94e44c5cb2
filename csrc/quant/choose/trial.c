// Trying a choice of precisions: its error on the calibration samples, and its cost on the target.
#include <math.h>

#include "quant/quantizer.h"
#include "quant/score.h"
#include "sim/simulate.h"
#include "tiling/schedule.h"

enum { MOST_TRIAL_SAMPLES = 32, MOST_KEPT_VALUES = 1 << 16 };

static const double trial_work = 1e11;

// Judges the last float32 tensors: those before any cast, arg-max or frame conversion at the end.
nnk_status nnk_find_judged(nnk_quantizer *q) {
  int64_t affordable = (int64_t)fmin(fmax(trial_work / (q->work + 1), 2), MOST_TRIAL_SAMPLES);
  q->trial_count = nnk_min(affordable, q->samples.count);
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
    judged.values = NNK_NEW(&q->arena, float, judged.count *(q->trial_count + 1));
    if (!judged.values || !NNK_PUSH(&q->arena, &q->judged, judged)) {
      return nnk_out_of_memory(q->diag);
    }
  }
  for (int64_t i = 0; i < q->judged.count; i++) {
    nnk_notes_of(q, q->judged.items[i].node)->judged = &q->judged.items[i];
  }
  return NNK_OK;
}

// In a trial's own graph, the judged tensors are the outputs.
static const nnk_node *judged_node(const nnk_quantizer *q, const nnk_graph *graph, int64_t index) {
  return graph == q->graph ? q->judged.items[index].node : graph->outputs.items[index].node;
}

static nnk_status end_at_judged(const nnk_quantizer *q, nnk_graph *graph) {
  nnk_port *ports = NNK_NEW(&graph->arena, nnk_port, q->judged.count);
  if (!ports) return nnk_out_of_memory(q->diag);
  NNK_FOR_NODES(node, graph) {
    const nnk_judged *judged = nnk_notes_of(q, node)->judged;
    if (judged) ports[judged - q->judged.items] = (nnk_port){"judged", node};
  }
  graph->outputs.items = ports;
  graph->outputs.count = graph->outputs.capacity = q->judged.count;
  nnk_graph_sweep(graph);
  return NNK_OK;
}

static nnk_status open_probe(nnk_quantizer *q, const nnk_graph *graph, nnk_probe *probe) {
  NNK_TRY(nnk_probe_make(graph, probe, q->diag));
  for (int64_t i = 0; i < q->judged.count; i++) probe->watched[judged_node(q, graph, i)->id] = true;
  return nnk_probe_compile(probe, q->env, q->diag);
}

// ---- What the float graph gives

typedef struct recording {
  const nnk_quantizer *q;
  int64_t slot;  // in each judged tensor's values
} recording;

static void record_reference(void *user, const nnk_node *node, const void *data) {
  const recording *r = user;
  nnk_judged *judged = nnk_notes_of(r->q, node)->judged;
  for (int64_t i = 0; i < judged->count; i++) {
    float value = ((const float *)data)[i * judged->stride];
    judged->values[r->slot * judged->count + i] = value;
    if (isfinite(value)) judged->range = nnk_range_union(judged->range, (nnk_range){value, value});
  }
}

static nnk_status record_references(nnk_quantizer *q) {
  nnk_probe probe;
  nnk_status status = open_probe(q, q->graph, &probe);
  for (int64_t slot = 0; status == NNK_OK && slot < q->trial_count; slot++) {
    status = nnk_take_sample(q, q->trials[slot]);
    if (status == NNK_OK)
      status = nnk_probe_run(&probe, q->inputs, record_reference, &(recording){q, slot}, q->diag);
  }
  nnk_probe_release(&probe);
  return status;
}

// The first drives the model furthest. The others are each the middle of an equal share of the
// rest.
nnk_status nnk_plan_trials(nnk_quantizer *q) {
  q->trials = NNK_NEW(&q->arena, const nnk_sample *, q->trial_count);
  if (!q->trials) return nnk_out_of_memory(q->diag);
  int64_t rest = q->samples.count - 1, shares = q->trial_count - 1;
  q->trials[0] = &q->samples.items[0];
  for (int64_t i = 0; i < shares; i++) {
    q->trials[1 + i] = &q->samples.items[1 + rest * (2 * i + 1) / (2 * shares)];
  }
  return record_references(q);
}

nnk_status nnk_add_trial(nnk_quantizer *q, const nnk_sample *sample) {
  for (int64_t i = q->trial_count - 1; i > 0; i--) q->trials[i] = q->trials[i - 1];
  q->trials[0] = sample;
  return record_references(q);
}

// ---- What the quantized graph gives

typedef struct errors {  // of one judged tensor, in units of its range
  double squares;        // summed over the samples
  double finite;         // the shares of its float values that are, likewise
  double most;           // in one sample
} errors;

typedef struct tally {
  const nnk_quantizer *q;
  const nnk_graph *graph;
  const nnk_sample *sample;
  int64_t slot;
  errors *judged;
  nnk_trial_error *result;
} tally;

static void add_error(const tally *t, const nnk_judged *judged, const float *got) {
  const float *want = judged->values + t->slot * judged->count;
  double peak = nnk_peak(judged->range), squares = 0, finite = 0;
  for (int64_t i = 0; i < judged->count; i++) {
    double error = ((double)got[i * judged->stride] - want[i]) / peak;
    if (isfinite(want[i])) squares += isfinite(error) ? error * error : 1;
    finite += isfinite(want[i]) ? 1 : 0;
  }
  double error = squares / (double)judged->count;
  errors *sums = &t->judged[judged - t->q->judged.items];
  sums->squares += error;
  sums->finite += finite / (double)judged->count;
  sums->most = fmax(sums->most, error);
  if (error > t->result->hardest_error) {
    t->result->hardest = t->sample;
    t->result->hardest_error = error;
  }
}

static void observe_error(void *user, const nnk_node *node, const void *data) {
  const tally *t = user;
  for (int64_t i = 0; i < t->q->judged.count; i++) {
    if (judged_node(t->q, t->graph, i) == node) add_error(t, &t->q->judged.items[i], data);
  }
}

static void sum_up(const tally *t) {
  for (int64_t i = 0; i < t->q->judged.count; i++) {
    const errors *sums = &t->judged[i];
    double mean = sums->finite > 0 ? sums->squares / sums->finite : 0;
    t->result->mean = fmax(t->result->mean, mean);
    t->result->worst = fmax(t->result->worst, fmax(mean, sums->most / t->q->slack));
    t->result->total += fmax(mean, sums->most * NNK_LEAST_SAMPLE_SHARE);
  }
}

// With a probe of the float graph, it runs on the first `count` of all the samples. Without, on
// those of the trial samples.
static nnk_status run_samples(nnk_quantizer *q, nnk_probe *probe, nnk_probe *exact, int64_t count,
                              nnk_trial_error *error) {
  tally t = {.q = q,
             .graph = probe->graph,
             .judged = NNK_NEW(&probe->arena, errors, q->judged.count),
             .result = error};
  if (!t.judged) return nnk_out_of_memory(q->diag);
  *error = (nnk_trial_error){0};
  for (int64_t i = 0; i < count; i++) {
    t.sample = exact ? &q->samples.items[i] : q->trials[i];
    t.slot = exact ? q->trial_count : i;
    NNK_TRY(nnk_take_sample(q, t.sample));
    if (exact) {
      NNK_TRY(nnk_progress(q->env, "checking every sample", i, count, q->diag));
      NNK_TRY(nnk_probe_run(exact, q->inputs, record_reference, &(recording){q, t.slot}, q->diag));
    }
    NNK_TRY(nnk_probe_run(probe, q->inputs, observe_error, &t, q->diag));
  }
  sum_up(&t);
  return NNK_OK;
}

static nnk_status run_quantized(nnk_quantizer *q, const nnk_arithmetic *arithmetic,
                                nnk_probe *exact, int64_t count, nnk_trial_error *error) {
  nnk_graph *graph = NULL;
  NNK_TRY(nnk_graph_clone(q->graph, true, &graph, q->diag));
  nnk_probe probe = {0};
  nnk_status status = nnk_apply_points(q, graph);
  if (status == NNK_OK) status = end_at_judged(q, graph);
  if (status == NNK_OK && arithmetic) status = arithmetic->emulate(graph, q->diag);
  if (status == NNK_OK) status = open_probe(q, graph, &probe);
  if (status == NNK_OK) status = run_samples(q, &probe, exact, count, error);
  nnk_probe_release(&probe);
  nnk_graph_destroy(graph);
  return status;
}

nnk_status nnk_run_trial(nnk_quantizer *q, int64_t samples, nnk_trial_error *error) {
  return run_quantized(q, q->arithmetic, NULL, samples, error);
}

nnk_status nnk_run_plain_trial(nnk_quantizer *q, int64_t samples, nnk_trial_error *error) {
  return run_quantized(q, NULL, NULL, samples, error);
}

nnk_status nnk_review_samples(nnk_quantizer *q, nnk_trial_error *error) {
  nnk_probe exact;
  nnk_status status = open_probe(q, q->graph, &exact);
  if (status == NNK_OK) status = run_quantized(q, q->arithmetic, &exact, q->samples.count, error);
  nnk_probe_release(&exact);
  return status;
}

// ---- What it costs

static nnk_status time_graph(const nnk_quantizer *q, nnk_graph *graph, double *cycles) {
  if (q->arithmetic) return q->arithmetic->time(graph, q->target, cycles, q->diag);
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
  nnk_status status = nnk_apply_points(q, graph);
  if (status == NNK_OK) status = time_graph(q, graph, cycles);
  nnk_graph_destroy(graph);
  return status;
}
