// A graph as text, one node a line:
//   %3 = conv(%0, %1, %2) kernel=[3,3] : float32[1,8,h,w] on uint8(0.02, 128)  # "y" from "conv1"
#include "ir/ops/common.h"

static void print_annotations(const nnk_node *node, nnk_bytes *text) {
  if (node->grid.dtype)
    nnk_bytes_printf(text, " on %s(%g, %d)", nnk_dtype_name(node->grid.dtype), node->grid.scale,
                     node->grid.zero_point);
  if (node->weights.bits)
    nnk_bytes_printf(text, " on int%d(axis %d)", node->weights.bits, node->weights.axis);
  if (node->gains) nnk_bytes_printf(text, " gains(axis %d)", node->gain_axis);
  if (node->keep_float) nnk_bytes_printf(text, " keep_float");
}

// Names are quoted and escaped, since a model's may hold anything.
static void print_names(const nnk_node *node, nnk_bytes *text) {
  if (node->name || node->origin.count) nnk_bytes_printf(text, "  #");
  if (node->name) {
    nnk_bytes_printf(text, " ");
    nnk_bytes_json_string(text, node->name);
  }
  for (int i = 0; i < node->origin.count; i++) {
    nnk_bytes_printf(text, i ? ", " : " from ");
    nnk_bytes_json_string(text, node->origin.sources[i]->name);
  }
}

static void print_node(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_bytes_printf(text, "%%%d = %s", node->id, node->op->name);
  for (int i = 0; i < node->input_count; i++)
    nnk_bytes_printf(text, "%s%%%d", i ? ", " : "(", node->inputs[i]->id);
  if (node->input_count) nnk_bytes_printf(text, ")");
  if (node->op->print) node->op->print(graph, node, text);
  nnk_bytes_printf(text, " : %s%s", nnk_dtype_name(node->dtype),
                   NNK_SHAPE_TEXT(graph, &node->shape));
  print_annotations(node, text);
  print_names(node, text);
  nnk_bytes_printf(text, "\n");
}

void nnk_graph_print(const nnk_graph *graph, nnk_bytes *text) {
  NNK_FOR_NODES(node, graph) print_node(graph, node, text);
  for (int64_t i = 0; i < graph->outputs.count; i++) {
    nnk_bytes_printf(text, "output ");
    nnk_bytes_json_string(text, graph->outputs.items[i].name);
    nnk_bytes_printf(text, " = %%%d\n", graph->outputs.items[i].node->id);
  }
}
