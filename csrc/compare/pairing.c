#include "compare/pairing.h"

#include <math.h>
#include <string.h>

#include "ir/build.h"
#include "quant/grid.h"
#include "quant/layer.h"
#include "quant/names.h"

static bool same_type(const nnk_node *a, const nnk_node *b) {
  return a->dtype == b->dtype && nnk_shape_equal(&a->shape, &b->shape);
}

// The last node, of the frame conversion that reads `port`, that could be the model's input
// `wanted`.
static nnk_node *inside_input(const nnk_graph *compiled, nnk_node *port, const nnk_node *wanted,
                              bool *in_conversion) {
  nnk_node *found = port;
  memset(in_conversion, 0, (size_t)compiled->id_count);
  in_conversion[port->id] = true;
  NNK_FOR_NODES(node, compiled) {
    for (int i = 0; node->keep_float && i < node->input_count; i++) {
      in_conversion[node->id] |= in_conversion[node->inputs[i]->id];
    }
    if (in_conversion[node->id] && same_type(node, wanted)) found = node;
  }
  return found;
}

static nnk_status expect_same_type(const char *role, const nnk_node *ours, nnk_port theirs,
                                   nnk_diag *diag) {
  if (same_type(ours, theirs.node)) return NNK_OK;
  return nnk_fail_named(diag, theirs.name, NNK_BAD_INPUT,
                        "%s '%s' is %s%s in the model, but %s%s in the program; give the model "
                        "that the program was compiled from",
                        role, theirs.name, nnk_dtype_name(theirs.node->dtype),
                        nnk_shape_format(NULL, &theirs.node->shape).text,
                        nnk_dtype_name(ours->dtype), nnk_shape_format(NULL, &ours->shape).text);
}

static nnk_status pair_ports(const nnk_graph *compiled, const nnk_graph *model, bool *scratch,
                             const nnk_pairing *pairing, nnk_diag *diag) {
  for (int64_t i = 0; i < model->outputs.count; i++) {
    nnk_port port = model->outputs.items[i];
    nnk_node *ours = compiled->outputs.items[i].node;
    if (!port.node->keep_float)
      ours = nnk_inside_output(ours);  // or the model has the conversion too
    pairing->outputs[i] = ours;
    NNK_TRY(expect_same_type("output", ours, port, diag));
    pairing->twins[ours->id] = port.node;
  }
  for (int64_t i = 0; i < model->inputs.count; i++) {
    nnk_port port = model->inputs.items[i];
    nnk_node *ours = inside_input(compiled, compiled->inputs.items[i].node, port.node, scratch);
    NNK_TRY(expect_same_type("input", ours, port, diag));
    pairing->inputs[i] = ours;
    pairing->twins[ours->id] = port.node;
  }
  return NNK_OK;
}

nnk_status nnk_pair_graphs(const nnk_graph *compiled, const nnk_graph *model, nnk_arena *arena,
                           nnk_pairing *pairing, nnk_diag *diag) {
  if (compiled->inputs.count != model->inputs.count ||
      compiled->outputs.count != model->outputs.count) {
    return nnk_fail(diag, NNK_BAD_INPUT,
                    "the model has %lld inputs and %lld outputs, but the program %lld and %lld; "
                    "give the model that it was compiled from, with the same constants",
                    (long long)model->inputs.count, (long long)model->outputs.count,
                    (long long)compiled->inputs.count, (long long)compiled->outputs.count);
  }
  pairing->twins = NNK_NEW(arena, nnk_node *, compiled->id_count);
  pairing->inputs = NNK_NEW(arena, nnk_node *, model->inputs.count);
  pairing->outputs = NNK_NEW(arena, nnk_node *, model->outputs.count);
  bool *scratch = NNK_NEW(arena, bool, compiled->id_count);
  if (!pairing->twins || !pairing->inputs || !pairing->outputs || !scratch) {
    return nnk_out_of_memory(diag);
  }
  nnk_name_index names = {0};
  NNK_TRY(nnk_name_tensors(model, arena, &names, diag));
  NNK_FOR_NODES(node, compiled) {
    if (node->input_count == 0 || node->keep_float) continue;
    nnk_node *twin = nnk_name_index_find(&names, node->name);
    if (twin && twin->input_count > 0 && same_type(node, twin)) pairing->twins[node->id] = twin;
  }
  return pair_ports(compiled, model, scratch, pairing, diag);
}

static void copy_scaled(const nnk_node *node, const void *from, void *to, bool divide) {
  if (to != from && nnk_node_bytes(node) > 0) memcpy(to, from, nnk_node_bytes(node));
  if (!node->gains) return;
  nnk_channel_view view = nnk_view_around(&node->shape, node->gain_axis);
  float *values = to;
  for (int64_t run = 0; run < view.outer * view.channels; run++) {
    float gain = node->gains[run % view.channels], factor = divide ? 1 / gain : gain;
    for (int64_t i = 0; i < view.inner; i++) *values++ *= factor;
  }
}

void nnk_copy_with_gains(const nnk_node *node, const void *from, void *to) {
  copy_scaled(node, from, to, false);
}

void nnk_copy_without_gains(const nnk_node *node, const void *from, void *to) {
  copy_scaled(node, from, to, true);
}

static nnk_range stored_range(nnk_format grid) {
  nnk_range codes =
      grid.dtype == NNK_U8 ? (nnk_range){0, UINT8_MAX} : (nnk_range){INT16_MIN, INT16_MAX};
  return (nnk_range){codes.low - grid.zero_point, codes.high - grid.zero_point};
}

void nnk_round_as_loaded(const nnk_node *node, void *values) {
  if (!nnk_is(node, input) || node->grid.dtype == NNK_NO_DTYPE) return;
  nnk_range codes = stored_range(node->grid);
  float *reals = values, inverse = 1.0F / node->grid.scale;
  float least = (float)codes.low, most = (float)codes.high;
  for (int64_t i = nnk_shape_elements(&node->shape) - 1; i >= 0; i--) {
    reals[i] = nnk_nearest_within(reals[i] * inverse, least, most) * node->grid.scale;
  }
}

double nnk_saturated_share(const nnk_node *node, const float *values) {
  nnk_format grid = nnk_grid_of(node);
  int64_t count = nnk_shape_elements(&node->shape), beyond = 0;
  if (grid.dtype == NNK_NO_DTYPE || count == 0) return 0;
  nnk_range codes = stored_range(grid);
  double low = (codes.low - 0.5) * grid.scale, high = (codes.high + 0.5) * grid.scale;
  for (int64_t i = 0; i < count; i++)
    if (values[i] < low || values[i] > high) beyond++;
  return (double)beyond / (double)count;
}
