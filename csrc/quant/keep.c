#include "quant/keep.h"

#include "ir/build.h"
#include "quant/names.h"
#include "quant/pairing.h"
#include "quant/probe.h"

typedef struct keeper {
  const nnk_graph *compiled;
  const nnk_keep_options *request;
  nnk_diag *diag;
  nnk_probe probe;  // of the compiled graph; its arena holds everything here
  nnk_part rest;    // of the model
  nnk_cutter cutter;
  nnk_pairing pairing;
  void **values, **model_values;  // by node id
  const nnk_node **nodes;         // for each name
  void ***tables;                 // for each name: the one of those two that its node is in
} keeper;

static nnk_status make_room(keeper *k, void **table, const nnk_node *node) {
  if (!table[node->id]) table[node->id] = nnk_arena_raw(&k->probe.arena, nnk_node_bytes(node));
  return table[node->id] ? NNK_OK : nnk_out_of_memory(k->diag);
}

static nnk_status watch(keeper *k, const nnk_node *node) {
  k->probe.watched[node->id] = true;
  return make_room(k, k->values, node);
}

static nnk_status find_in_model(keeper *k, const nnk_names *names, size_t index) {
  const char *name = k->request->names[index];
  nnk_node *node = nnk_names_find(names, name);
  if (!node) {
    return nnk_fail_named(k->diag, name, NNK_BAD_INPUT, "there is no tensor '%s' to keep%s", name,
                          k->request->model
                              ? "; give the name of an ONNX node's output"
                              : "; a loaded program has only those that were not fused away");
  }
  k->nodes[index] = node;
  k->tables[index] = k->model_values;
  if (k->model_values[node->id]) return NNK_OK;
  if (!NNK_PUSH(&k->probe.arena, &k->rest.outputs, node)) return nnk_out_of_memory(k->diag);
  return make_room(k, k->model_values, node);
}

static nnk_status find_names(keeper *k) {
  const nnk_keep_options *request = k->request;
  nnk_names ours = {0}, theirs = {0};
  NNK_TRY(nnk_name_tensors(k->compiled, &k->probe.arena, &ours, k->diag));
  if (request->model) NNK_TRY(nnk_name_tensors(request->model, &k->probe.arena, &theirs, k->diag));
  for (size_t i = 0; i < request->name_count; i++) {
    k->nodes[i] = nnk_names_find(&ours, request->names[i]);
    k->tables[i] = k->values;
    NNK_TRY(k->nodes[i] ? watch(k, k->nodes[i]) : find_in_model(k, &theirs, i));
  }
  return NNK_OK;
}

// Opens the model's part, and watches the compiled tensors that it starts from.
static nnk_status open_rest(keeper *k, const nnk_env *env) {
  const nnk_graph *compiled = k->compiled, *model = k->request->model;
  nnk_arena *arena = &k->probe.arena;
  NNK_TRY(nnk_pair_graphs(compiled, model, arena, &k->pairing, k->diag));
  NNK_TRY(nnk_cutter_make(model, env, arena, &k->cutter, k->diag));
  const nnk_node **ours = NNK_NEW(arena, const nnk_node *, model->id_count);
  if (!ours) return nnk_out_of_memory(k->diag);
  NNK_FOR_NODES(node, compiled) {
    const nnk_node *twin = k->pairing.twins[node->id];
    if (!twin || k->model_values[twin->id]) continue;
    k->cutter.known[twin->id] = true;
    ours[twin->id] = node;
  }
  NNK_TRY(nnk_part_open(&k->cutter, &k->rest, k->diag));
  for (int64_t i = 0; i < k->rest.inputs.count; i++) {
    const nnk_node *twin = k->rest.inputs.items[i], *node = ours[twin->id];
    if (!node) return nnk_fail_at(k->diag, twin, NNK_UNSUPPORTED, "the program does not have it");
    NNK_TRY(watch(k, node));
    k->model_values[twin->id] = k->values[node->id];
  }
  return NNK_OK;
}

static void store(void *user, const nnk_node *node, const void *values) {
  const keeper *k = user;
  nnk_copy_without_gains(node, values, k->values[node->id]);
  nnk_round_as_loaded(node, k->values[node->id]);
}

static nnk_status run_compiled(keeper *k) {
  const void **inputs = NNK_NEW(&k->probe.arena, const void *, k->compiled->inputs.count);
  if (!inputs) return nnk_out_of_memory(k->diag);
  for (int64_t i = 0; i < k->compiled->inputs.count; i++) {
    nnk_port port = k->compiled->inputs.items[i];
    const nnk_binding *given = &k->request->inputs[i];
    if (given->bytes != nnk_node_bytes(port.node) || given->row_stride != 0) {
      return nnk_fail_named(k->diag, port.name, NNK_BAD_INPUT,
                            "input '%s' must be %zu packed bytes", port.name,
                            nnk_node_bytes(port.node));
    }
    inputs[i] = given->data;
  }
  return nnk_probe_run(&k->probe, inputs, store, k, k->diag);
}

static nnk_status keep(keeper *k, const nnk_env *env) {
  const nnk_keep_options *request = k->request;
  NNK_TRY(nnk_probe_make(k->compiled, &k->probe, k->diag));
  nnk_arena *arena = &k->probe.arena;
  k->values = NNK_NEW(arena, void *, k->compiled->id_count);
  k->model_values = NNK_NEW(arena, void *, request->model ? request->model->id_count : 0);
  k->nodes = NNK_NEW(arena, const nnk_node *, request->name_count);
  k->tables = NNK_NEW(arena, void **, request->name_count);
  if (!k->values || !k->model_values || !k->nodes || !k->tables) return nnk_out_of_memory(k->diag);
  NNK_TRY(find_names(k));
  bool has_rest = k->rest.outputs.count > 0;
  if (has_rest) NNK_TRY(open_rest(k, env));
  NNK_TRY(nnk_probe_compile(&k->probe, env, k->diag));
  NNK_TRY(run_compiled(k));
  if (has_rest) NNK_TRY(nnk_part_run(&k->rest, k->model_values, k->model_values, k->diag));
  for (size_t i = 0; i < request->name_count; i++) {
    const nnk_node *node = k->nodes[i];
    nnk_tensor_info info = {request->names[i], node->dtype, node->shape.rank, node->shape.dims,
                            nnk_node_bytes(node)};
    NNK_TRY(request->take(request->user, &info, k->tables[i][node->id], k->diag));
  }
  return NNK_OK;
}

nnk_status nnk_keep_tensors(const nnk_graph *compiled, const nnk_keep_options *options,
                            const nnk_env *env, nnk_diag *diag) {
  nnk_keep_options request;
  NNK_TRY(NNK_READ_OPTIONS(nnk_keep_options, &request, options, diag));
  if (!request.take) return nnk_fail(diag, NNK_BAD_INPUT, "keeping tensors needs a `take`");
  keeper k = {.compiled = compiled, .request = &request, .diag = diag};
  nnk_status status = keep(&k, env);
  nnk_part_close(&k.rest);
  nnk_probe_release(&k.probe);
  return status;
}
