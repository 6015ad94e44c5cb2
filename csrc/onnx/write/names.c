// Unique names for tensors and operators. The model's own come first; the rest derive from them.
#include <string.h>

#include "onnx/write/writer.h"

typedef struct name_entry {
  const char *name;
  int64_t variants;  // numbered ones tried so far
} name_entry;

typedef struct name_set {
  name_entry *entries;  // a hash table that is never more than half full
  size_t size;
} name_set;

static name_set make_set(nnk_writer *w, int64_t most) {
  size_t size = 2 * (size_t)most + 1;
  return (name_set){nnk_out_allocate(w, size, sizeof(name_entry)), size};
}

static name_entry *find(name_set set, const char *name) {
  uint64_t hash = 0;
  for (const char *c = name; *c; c++)
    hash = (hash ^ (unsigned char)*c) * UINT64_C(0x9e3779b97f4a7c15);
  for (hash ^= hash >> 32;; hash++) {
    name_entry *entry = &set.entries[hash % set.size];
    if (!entry->name || !strcmp(entry->name, name)) return entry;
  }
}

// Returns `name` if it was free, and otherwise NULL.
static const char *claim(name_set set, const char *name) {
  name_entry *entry = name && *name ? find(set, name) : NULL;
  if (!entry || entry->name) return NULL;
  return entry->name = name;
}

static const char *checked(nnk_writer *w, const char *text) {
  if (!text) w->build.status = nnk_out_of_memory(w->build.diag);
  return text ? text : "";
}

static const char *claim_like(nnk_writer *w, name_set set, const char *base, const char *suffix) {
  nnk_arena *arena = &w->build.graph->arena;
  const char *name = checked(w, nnk_arena_printf(arena, "%s%s", base, suffix)), *variant = name;
  while (w->build.status == NNK_OK && !claim(set, variant))
    variant = checked(
        w, nnk_arena_printf(arena, "%s_%lld", name, (long long)++find(set, name)->variants));
  return variant;
}

// An output renames its value where it can, and otherwise is an Identity of it.
static nnk_out_value *name_output(nnk_writer *w, name_set tensors, int64_t index) {
  const nnk_graph *graph = w->build.graph;
  nnk_port port = graph->outputs.items[index];
  nnk_out_value *value = w->values[port.node->id];
  if (value->is_port && !strcmp(value->name, port.name)) return value;
  if (value->is_port || !value->producer) {
    w->node = port.node;
    value = NNK_OUT(w, "Identity", value);
    value->node = port.node;
  }
  value->name = claim_like(w, tensors, port.name, "");
  value->is_port = true;
  return value;
}

static void note_live(const nnk_writer *w) {
  for (int64_t i = 0; i < w->build.graph->outputs.count; i++) w->output_values[i]->live = true;
  for (int64_t i = w->ops.count - 1; i >= 0; i--) {
    const nnk_out_op *op = w->ops.items[i];
    if (!nnk_out_is_live(op)) continue;
    for (int k = 0; k < op->input_count; k++)
      if (op->inputs[k]) op->inputs[k]->live = true;
  }
}

// After the source that was the same operator, as the Relu of a fused convolution was.
static void name_after_source(name_set operators, nnk_out_op *op) {
  for (int i = 0; op->node && !op->name && i < op->node->origin.count; i++) {
    const nnk_source *source = op->node->origin.sources[i];
    if (!strcmp(source->op_type, op->type)) op->name = claim(operators, source->name);
  }
}

static void name_operator(nnk_writer *w, name_set operators, nnk_out_op *op) {
  if (!op->node || !op->node->origin.count) {
    op->name = claim_like(w, operators, op->type, "");
    return;
  }
  const char *base = op->node->origin.sources[0]->name;
  if (!strstr(op->type, "uantizeLinear")) op->name = claim(operators, base);
  if (op->name) return;
  const char *suffix = checked(w, nnk_arena_printf(&w->build.graph->arena, "/%s", op->type));
  op->name = claim_like(w, operators, base, suffix);
}

static void name_tensors_of(nnk_writer *w, name_set tensors, const nnk_out_op *op) {
  for (int k = 0; k < op->input_count; k++)
    if (op->inputs[k] && !op->inputs[k]->name)
      op->inputs[k]->name = claim_like(w, tensors, op->name, "_constant");
  for (int k = 0; k < op->result_count; k++) {
    nnk_out_value *result = op->results[k];
    if (!result->name)
      result->name = claim_like(w, tensors, op->name, result->live ? "_output" : "_unused");
  }
}

void nnk_out_name_all(nnk_writer *w) {
  const nnk_graph *graph = w->build.graph;
  int64_t op_count = w->ops.count + graph->outputs.count;
  name_set operators = make_set(w, op_count);
  int64_t tensor_count = graph->inputs.count + graph->outputs.count + w->initializers.count;
  for (int64_t i = 0; i < w->ops.count; i++) tensor_count += w->ops.items[i]->result_count;
  name_set tensors = make_set(w, tensor_count);
  if (!operators.entries || !tensors.entries) return;
  for (int64_t i = 0; i < graph->inputs.count; i++) {
    w->input_values[i]->name = claim_like(w, tensors, graph->inputs.items[i].name, "");
    w->input_values[i]->is_port = true;
  }
  for (int64_t i = 0; i < graph->outputs.count; i++)
    w->output_values[i] = name_output(w, tensors, i);
  if (w->build.status != NNK_OK) return;
  note_live(w);
  NNK_FOR_NODES(node, graph) {
    nnk_out_value *value = w->values[node->id];
    if (value->live && !value->name) value->name = claim(tensors, node->name);
  }
  for (int64_t i = 0; i < w->ops.count; i++)
    if (nnk_out_is_live(w->ops.items[i])) name_after_source(operators, w->ops.items[i]);
  for (int64_t i = 0; i < w->ops.count; i++) {
    nnk_out_op *op = w->ops.items[i];
    if (!nnk_out_is_live(op)) continue;
    if (!op->name) name_operator(w, operators, op);
    name_tensors_of(w, tensors, op);
  }
}
