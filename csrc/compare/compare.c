// Both graphs are cut at the tensors that they have in common, and run a layer at a time. The
// program's layer runs twice: on the program's own values, which gives the accumulated error, and
// on the model's, which gives the error of that layer alone.
#include "compare/compare.h"

#include <math.h>

#include "compare/pairing.h"
#include "ir/build.h"
#include "quant/layer.h"
#include "quant/score.h"

// A layer of the compiled graph, and the part of the model that it should equal.
typedef struct layer_pair {
  nnk_node *node, *twin;
  nnk_part ours, theirs;  // each has no outputs if its node is a graph input
  bool listed;
  nnk_tally accumulated, own;
  double saturated;
} layer_pair;

// The values of one graph, by node id, each freed after the last pair that reads it.
typedef struct table {
  void **values;
  int64_t *last_pair;
} table;

typedef struct output {
  nnk_tally against_reference, model_against_reference;
  double ssim;
} output;

typedef struct comparer {
  const nnk_graph *compiled, *model;
  nnk_compare_options options;
  const nnk_env *env;
  nnk_diag *diag;
  nnk_arena arena;
  nnk_pairing pairing;
  NNK_LIST(layer_pair) pairs;
  table got, want;  // the compiled graph's values, and the model's
  table ideal;      // by the compiled graph's ids: the model's values, times the gains
  void **alone;     // by the same ids: a layer's result from `ideal`
  nnk_context *context;
  nnk_binding *bindings;  // the program's inputs, then its outputs
  const void **inputs, **model_inputs, **expected;
  output *outputs;
  int64_t samples;
} comparer;

// ---- Cutting

// An epilogue's operand, and what only a maximum reads, are judged by what their reader gives.
static bool is_inside_a_layer(const nnk_node *node, const nnk_node *reader) {
  if (node->uses != 1 || !reader) return false;
  if (nnk_is(reader, reduce)) return nnk_moves_values(reader);
  return nnk_is_layer(node) && node->grid.dtype == NNK_NO_DTYPE && nnk_is(reader, map) &&
         !reader->keep_float;
}

static nnk_status open_part(comparer *c, nnk_cutter *cutter, nnk_part *part, nnk_node *node,
                            const table *values) {
  int64_t index = c->pairs.count - 1;
  values->last_pair[node->id] = index;
  if (nnk_is(node, input)) return NNK_OK;
  if (!NNK_PUSH(&c->arena, &part->outputs, node)) return nnk_out_of_memory(c->diag);
  NNK_TRY(nnk_part_open(cutter, part, c->diag));
  cutter->known[node->id] = true;
  for (int64_t i = 0; i < part->inputs.count; i++) {
    values->last_pair[part->inputs.items[i]->id] = index;
  }
  return NNK_OK;
}

static nnk_status add_pair(comparer *c, nnk_cutter cutters[2], nnk_node *node, nnk_node *twin) {
  NNK_TRY(nnk_progress(c->env, "cutting into layers", c->pairs.count, 0, c->diag));
  if (!NNK_PUSH(&c->arena, &c->pairs, (layer_pair){node, twin})) return nnk_out_of_memory(c->diag);
  layer_pair *pair = &c->pairs.items[c->pairs.count - 1];
  NNK_TRY(open_part(c, &cutters[0], &pair->ours, node, &c->got));
  NNK_TRY(open_part(c, &cutters[1], &pair->theirs, twin, &c->want));
  if (pair->ours.context && nnk_is(twin, input)) return NNK_OK;  // a frame conversion
  pair->listed = node->grid.dtype != NNK_NO_DTYPE;
  for (int64_t i = 0; i < pair->ours.members.count; i++) {
    const nnk_node *member = pair->ours.members.items[i];
    pair->listed |= member->input_count > 0 && (!nnk_moves_values(member) || nnk_is(member, pool));
  }
  return NNK_OK;
}

static nnk_status cut(comparer *c) {
  nnk_cutter cutters[2];
  NNK_TRY(nnk_cutter_make(c->compiled, c->env, &c->arena, &cutters[0], c->diag));
  NNK_TRY(nnk_cutter_make(c->model, c->env, &c->arena, &cutters[1], c->diag));
  const nnk_node **readers = NNK_NEW(&c->arena, const nnk_node *, c->compiled->id_count);
  if (!readers) return nnk_out_of_memory(c->diag);
  NNK_FOR_NODES(node, c->compiled) {
    for (int i = 0; i < node->input_count; i++) readers[node->inputs[i]->id] = node;
  }
  for (int64_t i = 0; i < c->model->inputs.count; i++) {
    NNK_TRY(add_pair(c, cutters, c->pairing.inputs[i], c->model->inputs.items[i].node));
  }
  NNK_FOR_NODES(node, c->compiled) {
    nnk_node *twin = c->pairing.twins[node->id];
    if (!twin || cutters[1].known[twin->id] || is_inside_a_layer(node, readers[node->id])) continue;
    NNK_TRY(add_pair(c, cutters, node, twin));
  }
  // Outputs that the model computes apart may be one node in the compiled graph, or the reverse.
  for (int64_t i = 0; i < c->model->outputs.count; i++) {
    nnk_node *node = c->pairing.outputs[i], *twin = c->model->outputs.items[i].node;
    if (!cutters[0].known[node->id] || !cutters[1].known[twin->id]) {
      NNK_TRY(add_pair(c, cutters, node, twin));
    }
  }
  for (int64_t i = 0; i < c->model->outputs.count; i++) {
    c->got.last_pair[c->pairing.outputs[i]->id] = INT64_MAX;
    c->want.last_pair[c->model->outputs.items[i].node->id] = INT64_MAX;
  }
  for (int64_t i = 0; i < c->model->inputs.count; i++) {
    c->want.last_pair[c->model->inputs.items[i].node->id] = INT64_MAX;
  }
  return NNK_OK;
}

// ---- Running

static bool give_room(const comparer *c, void **values, const nnk_node *node) {
  if (!values[node->id]) values[node->id] = nnk_allocate(c->arena.allocator, nnk_node_bytes(node));
  return values[node->id] != NULL;
}

static void drop(const comparer *c, void **values, const nnk_node *node) {
  if (!values || (values == c->got.values && nnk_is(node, input))) return;  // the caller's
  nnk_release(c->arena.allocator, values[node->id]);
  values[node->id] = NULL;
}

static void drop_finished(const comparer *c, const table *t, const nnk_part *part,
                          const nnk_node *result, int64_t index) {
  for (int64_t i = 0; i <= part->inputs.count; i++) {
    const nnk_node *node = i < part->inputs.count ? part->inputs.items[i] : result;
    if (t->last_pair[node->id] == index) drop(c, t->values, node);
  }
}

static void drop_all(const comparer *c) {
  for (int64_t i = 0; i < c->pairs.count; i++) {
    const layer_pair *pair = &c->pairs.items[i];
    drop(c, c->got.values, pair->node);
    drop(c, c->ideal.values, pair->node);
    drop(c, c->alone, pair->node);
    drop(c, c->want.values, pair->twin);
  }
}

// `values` are the node's, with gains, and `room` may be the same.
static void add_error(nnk_tally *tally, const nnk_node *node, const void *values, const void *want,
                      void *room) {
  nnk_copy_without_gains(node, values, room);
  nnk_round_as_loaded(node, room);
  nnk_tally_add(tally, room, want, node->dtype, nnk_shape_elements(&node->shape));
}

static nnk_status run_pair(comparer *c, layer_pair *pair) {
  const nnk_node *node = pair->node;
  if (!give_room(c, c->got.values, node) || !give_room(c, c->ideal.values, node) ||
      !give_room(c, c->alone, node) || !give_room(c, c->want.values, pair->twin)) {
    return nnk_out_of_memory(c->diag);
  }
  void *got = c->got.values[node->id], *alone = c->alone[node->id];
  void *want = c->want.values[pair->twin->id];
  if (pair->ours.context) NNK_TRY(nnk_part_run(&pair->ours, c->got.values, c->got.values, c->diag));
  if (pair->theirs.context)
    NNK_TRY(nnk_part_run(&pair->theirs, c->want.values, c->want.values, c->diag));
  if (nnk_is(pair->twin, input)) nnk_copy_without_gains(node, got, want);
  if (pair->listed) {
    if (pair->ours.context) NNK_TRY(nnk_part_run(&pair->ours, c->ideal.values, c->alone, c->diag));
    add_error(&pair->own, node, pair->ours.context ? alone : got, want, alone);
    add_error(&pair->accumulated, node, got, want, alone);
  }
  nnk_copy_with_gains(node, want, c->ideal.values[node->id]);
  pair->saturated += nnk_saturated_share(node, c->ideal.values[node->id]);
  drop(c, c->alone, node);
  return NNK_OK;
}

static nnk_status judge_outputs(comparer *c) {
  const nnk_compare_options *options = &c->options;
  const nnk_binding *results = c->bindings + c->compiled->inputs.count;
  NNK_TRY(nnk_run(c->context, c->bindings, results, c->diag));
  if (options->reference) {
    for (int64_t i = 0; i < c->model->inputs.count; i++) {
      c->model_inputs[i] = c->want.values[c->model->inputs.items[i].node->id];
    }
    NNK_TRY(options->reference(options->user, c->model_inputs, c->expected, c->diag));
  }
  for (int64_t i = 0; i < c->model->outputs.count; i++) {
    const nnk_node *node = c->pairing.outputs[i];
    bool is_port = node == c->compiled->outputs.items[i].node;
    const void *got = is_port ? results[i].data : c->got.values[node->id];
    const void *model = c->want.values[c->model->outputs.items[i].node->id];
    const void *want = options->reference && c->expected[i] ? c->expected[i] : model;
    int64_t count = nnk_shape_elements(&node->shape);
    nnk_tally_add(&c->outputs[i].against_reference, got, want, node->dtype, count);
    nnk_tally_add(&c->outputs[i].model_against_reference, model, want, node->dtype, count);
    c->outputs[i].ssim += nnk_ssim(got, want, node->dtype, &node->shape);
    if (options->show)
      NNK_TRY(options->show(options->user, c->samples, (size_t)i, got, want, c->diag));
  }
  return NNK_OK;
}

static nnk_status run_sample(comparer *c) {
  for (int64_t i = 0; i < c->compiled->inputs.count; i++) {
    c->bindings[i].data = (void *)c->inputs[i];  // only ever read
    c->got.values[c->compiled->inputs.items[i].node->id] = c->bindings[i].data;
  }
  for (int64_t i = 0; i < c->pairs.count; i++) {
    layer_pair *pair = &c->pairs.items[i];
    NNK_TRY(nnk_progress(c->env, "comparing", c->samples * c->pairs.count + i,
                         c->options.samples.count * c->pairs.count, c->diag));
    NNK_TRY(run_pair(c, pair));
    drop_finished(c, &c->got, &pair->ours, pair->node, i);
    drop_finished(c, &c->ideal, &pair->ours, pair->node, i);
    drop_finished(c, &c->want, &pair->theirs, pair->twin, i);
  }
  return judge_outputs(c);
}

static nnk_status prepare(comparer *c, const nnk_program *program) {
  nnk_arena *arena = &c->arena;
  int ours = c->compiled->id_count, theirs = c->model->id_count;
  int64_t inputs = c->compiled->inputs.count, outputs = c->compiled->outputs.count;
  c->got = (table){NNK_NEW(arena, void *, ours), NNK_NEW(arena, int64_t, ours)};
  c->want = (table){NNK_NEW(arena, void *, theirs), NNK_NEW(arena, int64_t, theirs)};
  c->ideal = (table){NNK_NEW(arena, void *, ours), c->got.last_pair};
  c->alone = NNK_NEW(arena, void *, ours);
  c->bindings = NNK_NEW(arena, nnk_binding, inputs + outputs);
  c->inputs = NNK_NEW(arena, const void *, 2 * inputs + outputs);
  c->outputs = NNK_NEW(arena, output, outputs);
  if (!c->got.values || !c->got.last_pair || !c->want.values || !c->want.last_pair ||
      !c->ideal.values || !c->alone || !c->bindings || !c->inputs || !c->outputs) {
    return nnk_out_of_memory(c->diag);
  }
  c->model_inputs = c->inputs + inputs;
  c->expected = c->model_inputs + inputs;
  for (int64_t i = 0; i < inputs; i++) {
    c->bindings[i].bytes = nnk_node_bytes(c->compiled->inputs.items[i].node);
  }
  for (int64_t i = 0; i < outputs; i++) {
    size_t bytes = nnk_node_bytes(c->compiled->outputs.items[i].node);
    c->bindings[inputs + i] = (nnk_binding){nnk_arena_raw(arena, bytes), bytes};
    if (!c->bindings[inputs + i].data) return nnk_out_of_memory(c->diag);
  }
  return nnk_context_create(program, NULL, &c->context, c->diag);
}

// ---- Reporting

static nnk_closeness closeness_of(const nnk_tally *tally) {
  return (nnk_closeness){nnk_tally_psnr(tally), nnk_tally_cosine(tally), tally->max_error};
}

static const char *join(nnk_arena *arena, nnk_origin origin, bool operators,
                        const char *otherwise) {
  nnk_bytes text = nnk_bytes_make(arena->allocator);
  for (int i = 0; i < origin.count; i++) {
    if (i > 0) nnk_bytes_printf(&text, operators ? "+" : " + ");
    nnk_bytes_printf(&text, "%s", operators ? origin.sources[i]->op_type : origin.sources[i]->name);
  }
  if (origin.count == 0) nnk_bytes_printf(&text, "%s", otherwise);
  const char *joined = text.failed ? NULL : nnk_arena_string(arena, (char *)text.data, text.size);
  nnk_bytes_release(&text);
  return joined;
}

static nnk_status report_layer(comparer *c, const layer_pair *pair, nnk_comparison *report) {
  nnk_layer_comparison layer = {.bits = nnk_grid_bits(nnk_grid_of(pair->node)),
                                .accumulated = closeness_of(&pair->accumulated),
                                .own = closeness_of(&pair->own),
                                .saturated = pair->saturated / (double)c->samples};
  nnk_origin origin = {0};
  for (int64_t i = 0; i < pair->ours.members.count; i++) {
    const nnk_node *node = pair->ours.members.items[i];
    if (node->input_count == 0) continue;
    if (!nnk_origin_merge(&c->arena, &origin, node->origin)) return nnk_out_of_memory(c->diag);
    if (nnk_is_layer(node) && nnk_has_weights(node)) {
      layer.weight_bits = node->inputs[1]->weights.bits ? nnk_weight_bits(node) : 32;
    }
  }
  layer.tensor = nnk_arena_printf(&report->arena, "%s", nnk_layer_name(pair->node));
  layer.name = join(&report->arena, origin, false, nnk_layer_name(pair->node));
  layer.op = join(&report->arena, origin, true, "Input");
  bool room =
      layer.tensor && layer.name && layer.op && NNK_PUSH(&report->arena, &report->layers, layer);
  return room ? NNK_OK : nnk_out_of_memory(c->diag);
}

static nnk_status write_report(comparer *c, nnk_comparison *report) {
  for (int64_t i = 0; i < c->pairs.count; i++) {
    if (c->pairs.items[i].listed) NNK_TRY(report_layer(c, &c->pairs.items[i], report));
  }
  for (int64_t i = 0; i < c->compiled->outputs.count; i++) {
    const output *o = &c->outputs[i];
    nnk_output_comparison row = {
        .name = nnk_arena_printf(&report->arena, "%s", c->compiled->outputs.items[i].name),
        .closeness = closeness_of(&o->against_reference),
        .ssim = o->ssim / (double)c->samples,
        .model_psnr = nnk_tally_psnr(&o->model_against_reference)};
    if (!row.name || !NNK_PUSH(&report->arena, &report->outputs, row)) {
      return nnk_out_of_memory(c->diag);
    }
  }
  return NNK_OK;
}

static nnk_status compare(comparer *c, const nnk_program *program, nnk_comparison *report) {
  NNK_TRY(nnk_graph_expect_static(c->model, c->diag));
  NNK_TRY(nnk_pair_graphs(c->compiled, c->model, &c->arena, &c->pairing, c->diag));
  NNK_TRY(prepare(c, program));
  NNK_TRY(cut(c));
  for (;; c->samples++) {
    bool found = false;
    NNK_TRY(
        nnk_read_sample(c->compiled, &c->options.samples, c->samples, c->inputs, &found, c->diag));
    if (!found) return write_report(c, report);
    NNK_TRY(run_sample(c));
  }
}

nnk_status nnk_compare_graphs(const nnk_program *program, const nnk_graph *compiled,
                              const nnk_graph *model, const nnk_compare_options *options,
                              const nnk_env *env, nnk_comparison **comparison, nnk_diag *diag) {
  comparer c = {.compiled = compiled, .model = model, .env = env, .diag = diag};
  c.arena = nnk_arena_make(nnk_allocator_of(env));
  NNK_TRY(NNK_READ_OPTIONS(nnk_compare_options, &c.options, options, diag));
  nnk_comparison report = {.arena = nnk_arena_make(c.arena.allocator)};
  *comparison = NNK_NEW(&report.arena, nnk_comparison, 1);
  nnk_status status = *comparison ? compare(&c, program, &report) : nnk_out_of_memory(diag);
  drop_all(&c);
  for (int64_t i = 0; i < c.pairs.count; i++) {
    nnk_part_close(&c.pairs.items[i].ours);
    nnk_part_close(&c.pairs.items[i].theirs);
  }
  nnk_context_release(c.context);
  nnk_arena_release(&c.arena);
  if (status == NNK_OK) {
    **comparison = report;
  } else {
    nnk_arena_release(&report.arena);
    *comparison = NULL;
  }
  return status;
}

void nnk_comparison_destroy(nnk_comparison *comparison) {
  if (!comparison) return;
  nnk_arena arena = comparison->arena;
  nnk_arena_release(&arena);
}
