// The importer's entry points.
#include "onnx/call.h"

enum { NEWEST_OPSET = 29 };

static nnk_wire wire_of(const void *bytes, size_t size) {
  return size ? (nnk_wire){bytes, (const unsigned char *)bytes + size} : (nnk_wire){0};
}

static void add_outputs(nnk_importer *importer, const nnk_scope *scope) {
  nnk_builder *b = &importer->builder;
  const nnk_texts *names = &scope->graph->outputs;
  if (!names->count) nnk_refuse(b, NNK_BAD_MODEL, "the model has no outputs");
  for (int64_t i = 0; i < names->count && b->status == NNK_OK; i++) {
    const char *name = names->items[i];
    nnk_onnx_value value = nnk_look_up(importer, scope, name);
    if (value.node) {
      b->origin = value.node->origin;
      nnk_add_output(b, name, nnk_cast(b, value.node, value.declared));
      b->origin = (nnk_origin){0};
    } else if (!value.failed) {
      nnk_refuse(b, NNK_UNSUPPORTED,
                 "the output '%s' is not a tensor. Return each tensor by itself", name);
    }
    if (b->status != NNK_OK) nnk_describe(b->diag, b->status, name, "%s", b->diag->message);
    nnk_report_problem(importer);
  }
}

static nnk_status import_model(nnk_importer *importer, nnk_wire file) {
  nnk_builder *b = &importer->builder;
  NNK_TRY(nnk_parse_model(file, &importer->arena, &importer->model, b->diag));
  NNK_TRY(nnk_graph_make(importer->arena.allocator, &b->graph, b->diag));
  nnk_scope scope = {.graph = &importer->model.graph, .opset = importer->model.opset};
  if (scope.opset > NEWEST_OPSET)
    nnk_log(importer->options.env, NNK_LOG_WARNING,
            "the model has opset %d; nnkit reads it as %d, the newest that it knows", scope.opset,
            NEWEST_OPSET);
  if (!nnk_open_scope(importer, &scope)) return b->status;
  nnk_bind_inputs(importer, &scope);
  nnk_import_nodes(importer, &scope);
  add_outputs(importer, &scope);
  return b->status;
}

nnk_status nnk_onnx_import(const void *bytes, size_t size, const nnk_import_options *options,
                           nnk_graph **graph, nnk_diag *diag) {
  nnk_diag failure = {0};
  nnk_importer importer = {.builder = {.diag = &failure}};
  if (options) importer.options = *options;
  importer.arena = nnk_arena_make(nnk_allocator_of(importer.options.env));
  nnk_status status =
      size > NNK_MAX_FILE_BYTES
          ? nnk_fail(&failure, NNK_UNSUPPORTED, "the model has %zu bytes, over the limit of %zu",
                     size, NNK_MAX_FILE_BYTES)
          : import_model(&importer, wire_of(bytes, size));
  nnk_arena_release(&importer.arena);
  bool interrupted = status == NNK_NO_MEMORY || status == NNK_CANCELLED;
  if (status != NNK_OK && !interrupted && importer.options.problem)
    importer.options.problem(importer.options.user, &failure);
  if (importer.problem_count && !interrupted) {
    failure = importer.first_problem;
    status = failure.status;
  }
  *graph = status == NNK_OK ? importer.builder.graph : NULL;
  if (*graph) {
    nnk_graph_sweep(*graph);
    return NNK_OK;
  }
  if (importer.builder.graph) nnk_graph_destroy(importer.builder.graph);
  if (diag) *diag = failure;
  return status;
}

static nnk_status import_lone_node(nnk_call *c, const nnk_typed_node *inputs,
                                   nnk_typed_node *outputs) {
  if (c->input_count != c->node->inputs.count || c->output_count != c->node->outputs.count)
    return nnk_fail(c->b->diag, NNK_BAD_INPUT, "the node names %lld inputs and %lld outputs",
                    (long long)c->node->inputs.count, (long long)c->node->outputs.count);
  c->inputs = NNK_NEW(&c->scratch, nnk_onnx_value, c->input_count);
  c->outputs = NNK_NEW(&c->scratch, nnk_onnx_value, c->output_count);
  if (!c->inputs || !c->outputs) return nnk_out_of_memory(c->b->diag);
  nnk_enter_node(c->importer, c->node);
  for (int i = 0; i < c->input_count; i++) {
    nnk_node *x = inputs[i].node;
    if (x)
      c->inputs[i] =
          (nnk_onnx_value){nnk_cast(c->b, x, nnk_inner_dtype(x->dtype)), inputs[i].declared};
  }
  c->attributes = c->node->attributes;
  if (nnk_choose_operator(c)) nnk_run_operator(c);
  for (int i = 0; i < c->output_count; i++) {
    if (!c->outputs[i].node) nnk_unsupported(c, "its output %d is not a tensor", i);
    outputs[i] = (nnk_typed_node){c->outputs[i].node, c->outputs[i].declared};
    nnk_give_name(c->b, c->scope, outputs[i].node, c->node->outputs.items[i]);
  }
  return c->b->status;
}

nnk_status nnk_onnx_import_node(nnk_graph *graph, int opset, const void *node, size_t size,
                                const nnk_typed_node *inputs, int input_count,
                                nnk_typed_node *outputs, int output_count, nnk_diag *diag) {
  nnk_diag failure = {0};
  nnk_importer importer = {.builder = {.graph = graph, .diag = &failure},
                           .arena = nnk_arena_make(graph->arena.allocator)};
  nnk_node_proto parsed;
  nnk_call c = {.importer = &importer,
                .b = &importer.builder,
                .scratch = nnk_arena_make(graph->arena.allocator),
                .scope = &(nnk_scope){.opset = opset},
                .node = &parsed,
                .opset = opset,
                .input_count = input_count,
                .output_count = output_count};
  nnk_status status =
      nnk_parse_node(wire_of(node, size), graph->source_count, &importer.arena, &parsed, &failure);
  if (status == NNK_OK) status = import_lone_node(&c, inputs, outputs);
  nnk_arena_release(&c.scratch);
  nnk_arena_release(&importer.arena);
  if (status != NNK_OK && diag) *diag = failure;
  return status;
}
