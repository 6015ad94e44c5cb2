// Copies of a graph, whole or in part.
#include <string.h>

#include "ir/internal.h"

typedef struct copier {
  const nnk_graph *from;
  nnk_graph *to;
  nnk_arena scratch;
  nnk_node **copies;        // by id
  nnk_origin old_sources;   // only when not borrowing
  nnk_source *new_sources;  // in the same order
  nnk_table constants;      // likewise: the first copy of a constant, by the data that it had
  bool borrow, failed;
} copier;

static void *duplicate(copier *c, const void *data, size_t bytes) {
  void *copy = nnk_arena_copy(&c->to->arena, data, bytes);
  c->failed |= !copy;
  return copy;
}

static const void *keep(copier *c, const void *data, size_t bytes) {
  return data && !c->borrow ? duplicate(c, data, bytes) : data;
}

static const char *keep_text(copier *c, const char *text) {
  return keep(c, text, text ? strlen(text) + 1 : 0);
}

static void copy_sources(copier *c) {
  c->failed |= !nnk_graph_sources(c->from, &c->scratch, &c->old_sources);
  c->new_sources = NNK_NEW(&c->to->arena, nnk_source, c->old_sources.count);
  c->failed |= !c->new_sources;
  for (int i = 0; i < c->old_sources.count && !c->failed; i++) {
    const nnk_source *old = c->old_sources.sources[i];
    c->new_sources[i] =
        (nnk_source){keep_text(c, old->name), keep_text(c, old->op_type), keep_text(c, old->module),
                     keep_text(c, old->location), old->index};
  }
}

static nnk_origin keep_origin(copier *c, nnk_origin origin) {
  if (c->borrow || !origin.count) return origin;
  const nnk_source **sources = NNK_NEW(&c->to->arena, const nnk_source *, origin.count);
  c->failed |= !sources;
  for (int i = 0; sources && i < origin.count; i++)
    sources[i] = &c->new_sources[nnk_source_position(c->old_sources, origin.sources[i])];
  return (nnk_origin){origin.count, sources};
}

static const float *keep_per_channel(copier *c, const nnk_node *node, const float *values,
                                     int axis) {
  return values ? keep(c, values, (size_t)node->shape.dims[axis] * sizeof *values) : NULL;
}

// Constants that share their elements go on doing so.
static const void *keep_data(copier *c, const nnk_node *node, nnk_node *copy) {
  size_t bytes = nnk_data_bytes(node);
  if (c->borrow || !nnk_is(node, constant) || !bytes) return keep(c, node->data, bytes);
  void **first = nnk_table_at(&c->constants, &c->scratch, node->data);
  c->failed |= !first;
  if (!first) return NULL;
  const nnk_node *earlier = *first;
  if (earlier && nnk_data_bytes(earlier) == bytes) return earlier->data;
  *first = copy;
  return duplicate(c, node->data, bytes);
}

static nnk_node *copy_node(copier *c, const nnk_node *node) {
  nnk_node *copy = duplicate(c, node, sizeof *node);
  nnk_node **inputs = NNK_NEW(&c->to->arena, nnk_node *, node->input_count);
  c->failed |= !inputs;
  if (c->failed) return NULL;
  for (int i = 0; i < node->input_count; i++) inputs[i] = c->copies[node->inputs[i]->id];
  copy->inputs = inputs;
  copy->replacement = node->replacement ? c->copies[node->replacement->id] : NULL;
  copy->expr = keep(c, node->expr, sizeof *node->expr);
  copy->data = keep_data(c, node, copy);
  copy->doubles = NULL;
  copy->weights.scales = keep_per_channel(c, node, node->weights.bits ? node->weights.scales : NULL,
                                          node->weights.axis);
  copy->gains = keep_per_channel(c, node, node->gains, node->gain_axis);
  copy->name = keep_text(c, node->name);
  copy->origin = keep_origin(c, node->origin);
  nnk_graph_link(c->to, copy, NULL);
  return copy;
}

static copier copier_for(const nnk_graph *graph, bool borrow) {
  return (copier){.scratch = nnk_arena_make(graph->arena.allocator), .borrow = borrow};
}

static nnk_status begin(copier *c, const nnk_graph *graph, nnk_diag *diag) {
  c->from = graph;
  c->to = NULL;
  NNK_TRY(nnk_graph_make(graph->arena.allocator, &c->to, diag));
  c->to->id_count = graph->id_count;
  c->to->source_count = graph->source_count;
  c->to->quality = graph->quality;
  c->to->folded_bytes = graph->folded_bytes;
  c->to->folded_work = graph->folded_work;
  c->copies = NNK_NEW(&c->scratch, nnk_node *, graph->id_count);
  c->failed = !c->copies || !nnk_symbols_copy(&c->to->symbols, &c->to->arena, &graph->symbols);
  for (int64_t i = 0; i < graph->files.count; i++)
    if (!NNK_PUSH(&c->to->arena, &c->to->files, keep_text(c, graph->files.items[i])))
      c->failed = true;
  if (!c->borrow) copy_sources(c);
  return c->failed ? nnk_out_of_memory(diag) : NNK_OK;
}

static nnk_status finish(copier *c, nnk_status status, nnk_graph **result, nnk_diag *diag) {
  if (status == NNK_OK && c->failed) status = nnk_out_of_memory(diag);
  nnk_arena_release(&c->scratch);
  if (status != NNK_OK) nnk_graph_destroy(c->to);
  *result = status == NNK_OK ? c->to : NULL;
  return status;
}

static nnk_port copy_port(copier *c, nnk_port port) {
  return (nnk_port){keep_text(c, port.name), c->copies[port.node->id]};
}

// Copies all but the original, and gives the copy these outputs.
static nnk_status copy_graph(copier *c, const nnk_graph *graph, const nnk_port *outputs,
                             int64_t count, nnk_diag *diag) {
  NNK_TRY(begin(c, graph, diag));
  nnk_arena *arena = &c->to->arena;
  for (const nnk_node *node = graph->first; node && !c->failed; node = node->next)
    c->copies[node->id] = copy_node(c, node);
  for (int64_t i = 0; i < graph->inputs.count; i++)
    if (!NNK_PUSH(arena, &c->to->inputs, copy_port(c, graph->inputs.items[i]))) c->failed = true;
  for (int64_t i = 0; i < count; i++)
    if (!NNK_PUSH(arena, &c->to->outputs, copy_port(c, outputs[i]))) c->failed = true;
  return c->failed ? nnk_out_of_memory(diag) : NNK_OK;
}

static nnk_status copy_original(copier *c, nnk_graph *original, nnk_diag *diag) {
  nnk_graph *copy = c->to;
  copy->original = original;
  if (c->borrow || !original) return NNK_OK;
  nnk_status status =
      copy_graph(c, original, original->outputs.items, original->outputs.count, diag);
  copy->original = c->to;
  copy->owns_original = c->to != NULL;
  c->to = copy;
  return status;
}

nnk_status nnk_graph_clone(const nnk_graph *graph, bool borrow, nnk_graph **copy, nnk_diag *diag) {
  copier c = copier_for(graph, borrow);
  nnk_status status = copy_graph(&c, graph, graph->outputs.items, graph->outputs.count, diag);
  if (status == NNK_OK) status = copy_original(&c, graph->original, diag);
  return finish(&c, status, copy, diag);
}

nnk_status nnk_graph_remember(nnk_graph *graph, const nnk_port *tensors, int64_t count,
                              nnk_diag *diag) {
  nnk_graph_forget_original(graph);
  copier c = copier_for(graph, true);
  NNK_TRY(finish(&c, copy_graph(&c, graph, tensors, count, diag), &graph->original, diag));
  graph->owns_original = true;
  nnk_graph_sweep(graph->original);
  return NNK_OK;
}

nnk_status nnk_graph_ensure_original(nnk_graph *graph, nnk_diag *diag) {
  if (graph->original && graph->original->inputs.count == graph->inputs.count) return NNK_OK;
  NNK_LIST(nnk_port) tensors = {0};
  NNK_FOR_NODES(node, graph) {
    if (node->name && !NNK_PUSH(&graph->arena, &tensors, (nnk_port){node->name, node}))
      return nnk_out_of_memory(diag);
  }
  return nnk_graph_remember(graph, tensors.items, tensors.count, diag);
}

static nnk_port port_of(copier *c, nnk_node *node) {
  const char *name = node->name ? node->name : nnk_arena_printf(&c->to->arena, "%%%d", node->id);
  c->failed |= !name;
  return (nnk_port){name, node};
}

static void add_cut_input(copier *c, const nnk_node *node) {
  nnk_node input = {&nnk_op_input,
                    .attrs.type = nnk_type_of(node->dtype, &node->shape),
                    .dtype = node->dtype,
                    .shape = node->shape,
                    .grid = nnk_grid_of(node),
                    .keep_float = node->keep_float,
                    .hints = node->hints,
                    .origin = node->origin};
  bool repeated = c->copies[node->id];  // then this one is an input that nothing reads
  input.id = repeated ? c->to->id_count++ : node->id;
  if (!repeated) {
    input.name = node->name;
    input.gains = node->gains;
    input.gain_axis = node->gain_axis;
  }
  nnk_node *copy = copy_node(c, &input);
  if (!copy || !NNK_PUSH(&c->to->arena, &c->to->inputs, port_of(c, copy))) c->failed = true;
  if (!repeated) c->copies[node->id] = copy;
}

static nnk_status copy_needed(copier *c, nnk_node *const *outputs, int count, nnk_diag *diag) {
  bool *needed = NNK_NEW(&c->scratch, bool, c->from->id_count);
  if (!needed || c->failed) return nnk_out_of_memory(diag);
  for (int i = 0; i < count; i++) needed[outputs[i]->id] = true;
  for (const nnk_node *node = c->from->last; node; node = node->previous) {
    if (!needed[node->id] || c->copies[node->id]) continue;
    if (nnk_is(node, input))
      return nnk_fail_at(diag, node, NNK_BAD_INPUT, "the part asked for also needs this input");
    for (int i = 0; i < node->input_count; i++) needed[node->inputs[i]->id] = true;
  }
  for (const nnk_node *node = c->from->first; node && !c->failed; node = node->next)
    if (needed[node->id] && !c->copies[node->id]) c->copies[node->id] = copy_node(c, node);
  for (int i = 0; i < count && !c->failed; i++)
    if (!NNK_PUSH(&c->to->arena, &c->to->outputs, port_of(c, c->copies[outputs[i]->id])))
      c->failed = true;
  if (!c->failed) nnk_graph_sweep(c->to);
  return NNK_OK;
}

nnk_status nnk_graph_extract(const nnk_graph *graph, nnk_node *const *inputs, int input_count,
                             nnk_node *const *outputs, int output_count, nnk_graph **part,
                             nnk_diag *diag) {
  copier c = copier_for(graph, true);
  nnk_status status = begin(&c, graph, diag);
  if (status != NNK_OK) return finish(&c, status, part, diag);
  for (int i = 0; i < input_count; i++) add_cut_input(&c, inputs[i]);
  return finish(&c, copy_needed(&c, outputs, output_count, diag), part, diag);
}
