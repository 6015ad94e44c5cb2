// The walk over the graph, its inputs and outputs, maps, and calls on the host.
#include "tiling/lower/lower.h"

#include <string.h>

#include "base/limits.h"

nnk_value nnk_compute(nnk_lowering *lw, nnk_lowered_op op, nnk_format format,
                      const nnk_layout *layout, const nnk_shape *shape) {
  nnk_storage *storage = nnk_image_storage(lw, format, nnk_layout_image(layout).dims);
  op.out = nnk_whole_access(storage);
  nnk_add_lowered_op(lw, op);
  return nnk_value_in(storage, layout, shape);
}

void nnk_expect_one_axis(nnk_lowering *lw, int64_t count, const char *what) {
  if (count > NNK_MAX_DIM && !lw->status)
    lw->status =
        nnk_fail_at(lw->diag, lw->node, NNK_UNSUPPORTED, "%s number %lld, over the limit of %d",
                    what, (long long)count, NNK_MAX_DIM);
}

static nnk_value lower_constant(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_shape stored = nnk_is(node, fill) ? (nnk_shape){0} : node->shape;
  nnk_value value = nnk_constant_value(lw, nnk_plain_format(node->dtype), &stored, node->data);
  return nnk_expanded(lw, &value, &node->shape);
}

// The layout of the first full-sized operand that has one, unless it is shuffled and another is
// not.
static nnk_layout layout_of_map(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_layout best = {0}, layout;
  bool found = false, image = lw->values[node->id].image;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_value *operand = nnk_value_of(lw, i);
    if (nnk_shape_elements(&operand->shape) != nnk_shape_elements(&node->shape)) continue;
    nnk_value wide = nnk_expanded(lw, nnk_value_of(lw, i), &node->shape);
    image |= operand->image;
    if (!nnk_home_layout(&wide, &layout)) continue;
    if (!found || (nnk_layout_is_shuffled(&best) && !nnk_layout_is_shuffled(&layout)))
      best = layout;
    found = true;
  }
  if (found) return best;
  // Large feature maps keep to themselves, as they do in a global pool, and rows stay whole in
  // DRAM.
  const int64_t *dims = node->shape.dims;
  if (!image && node->shape.rank == 4 && dims[3] >= 64 && dims[2] * dims[3] >= 16384)
    return nnk_layout_along(&node->shape, (int[]){NNK_N, NNK_N, NNK_Y, NNK_X});
  return nnk_default_layout(&node->shape, image);
}

// A map that alone reads a convolution's unrounded result is that layer's epilogue.
static void join_producer(nnk_lowering *lw) {
  for (int i = 0; i < lw->node->input_count; i++) {
    const nnk_value *operand = nnk_value_of(lw, i);
    const nnk_lowered_op *writer = operand->storage->writers;
    if (operand->exclusive && operand->format.dtype == NNK_F32 && writer && !writer->next_writer &&
        writer->kind == &nnk_stage_conv && nnk_shape_equal(&operand->shape, &lw->node->shape))
      lw->layer = writer->layer;
  }
}

// The bytes of an input that this map only dequantizes, each to its own code on the map's grid.
static const nnk_value *codes_of(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_format grid = nnk_stored_format(node);
  if (!nnk_is(node, map) || node->input_count != 1 || grid.dtype != NNK_U8 ||
      !nnk_is(node->inputs[0], cast) || nnk_stored_format(node->inputs[0]).dtype != NNK_F32)
    return NULL;
  const nnk_node *bytes = node->inputs[0]->inputs[0];
  const nnk_value *codes = &lw->values[bytes->id];
  if (bytes->dtype != NNK_U8 || codes->storage->memory != NNK_INPUT) return NULL;
  for (int code = 0; code <= UINT8_MAX; code++) {
    uint8_t stored = 0;
    nnk_store_real(&stored, grid, 0, nnk_expr_evaluate(node->expr, &(float){(float)code}));
    if (stored != code) return NULL;
  }
  return codes;
}

// The same memory, read in another format of the same type.
static nnk_value reinterpreted(nnk_lowering *lw, const nnk_value *input, nnk_format format) {
  nnk_value value = *input;
  value.format = format;
  value.storage = nnk_image_storage(lw, format, input->storage->shape);
  value.storage->memory = NNK_INPUT;
  value.storage->port = input->storage->port;
  value.storage->flat = true;
  return value;
}

static nnk_value lower_map(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  const nnk_expr *expr = nnk_is(node, map) ? node->expr : &(nnk_expr){.operand_count = 1};
  if (nnk_is(node, map) && !expr->step_count && node->input_count == 1 && node->dtype == NNK_F32 &&
      node->inputs[0]->dtype == NNK_F32)
    return nnk_converted(lw, nnk_value_of(lw, 0), nnk_stored_format(node));
  const nnk_value *codes = codes_of(lw);
  if (codes) return reinterpreted(lw, codes, nnk_stored_format(node));
  join_producer(lw);
  nnk_layout layout = layout_of_map(lw);
  nnk_access operands[NNK_MAX_OPERANDS];
  for (int i = 0; i < node->input_count; i++)
    operands[i] = nnk_read_broadcast(lw, nnk_value_of(lw, i), &node->shape, &layout);
  nnk_lowered_op op = {&nnk_stage_map, .expr = expr, .operand_count = node->input_count,
                       .operands = operands};
  return nnk_compute(lw, op, nnk_stored_format(node), &layout, &node->shape);
}

static nnk_value lower_on_host(nnk_lowering *lw, const nnk_host_call *call) {
  const nnk_node *node = lw->node;
  nnk_parameters parameters = {0};
  nnk_access operands[NNK_HOST_MAX_INPUTS];
  parameters.host.call = *call;
  lw->layer = NULL;
  for (int i = 0; i <= node->input_count; i++) {
    const nnk_node *tensor = i ? node->inputs[i - 1] : node;
    parameters.host.shapes[i].rank = tensor->shape.rank;
    memcpy(parameters.host.shapes[i].dims, tensor->shape.dims,
           (size_t)tensor->shape.rank * sizeof(nnk_dim));
    if (!i) continue;
    nnk_value plain = nnk_converted(lw, nnk_value_of(lw, i - 1), nnk_plain_format(tensor->dtype));
    operands[i - 1] = nnk_read_dense(lw, &plain);
  }
  nnk_value result = nnk_flat_value(lw, nnk_plain_format(node->dtype), &node->shape);
  nnk_add_lowered_op(
      lw, (nnk_lowered_op){&nnk_stage_host, &parameters, .out = nnk_read_dense(lw, &result),
                           .operand_count = node->input_count, .operands = operands});
  return result;
}

static const struct {
  const nnk_op *op;
  nnk_value (*lower)(nnk_lowering *lw);
} LOWERINGS[] = {
    {&nnk_op_constant, lower_constant},
    {&nnk_op_fill, lower_constant},
    {&nnk_op_map, lower_map},
    {&nnk_op_cast, lower_map},
    {&nnk_op_conv, nnk_lower_conv},
    {&nnk_op_matmul, nnk_lower_matmul},
    {&nnk_op_pool, nnk_lower_pool},
    {&nnk_op_reduce, nnk_lower_reduce},
    {&nnk_op_resample, nnk_lower_resample},
    {&nnk_op_reshape, nnk_lower_reshape},
    {&nnk_op_transpose, nnk_lower_transpose},
    {&nnk_op_slice, nnk_lower_slice},
    {&nnk_op_expand, nnk_lower_expand},
    {&nnk_op_tile, nnk_lower_tile},
    {&nnk_op_concat, nnk_lower_concat},
    {&nnk_op_pad, nnk_lower_pad},
    {&nnk_op_decode_frame, nnk_lower_decode_frame},
    {&nnk_op_encode_frame, nnk_lower_encode_frame},
};

static nnk_value lower_primitive(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_host_call call;
  if (nnk_is(node, input)) return lw->values[node->id];
  if (!nnk_shape_elements(&node->shape))
    return nnk_constant_value(lw, nnk_plain_format(node->dtype), &node->shape, NULL);
  if (node->op->host_call && node->op->host_call(node, &call)) return lower_on_host(lw, &call);
  for (size_t i = 0; i < NNK_COUNT(LOWERINGS); i++)
    if (LOWERINGS[i].op == node->op) return LOWERINGS[i].lower(lw);
  lw->status =
      nnk_fail_at(lw->diag, node, NNK_INTERNAL, "the tiler has no stage for a %s", node->op->name);
  return lw->values[node->id];
}

// The parts of one ONNX node, such as a softmax's, make one layer.
static void begin_layer(nnk_lowering *lw, const nnk_node *node) {
  const nnk_lowered_layer *last = lw->last_layer;
  bool same = last && last->main->kind != &nnk_stage_host && last->origin.count &&
              node->origin.count && last->node->origin.count &&
              last->node->origin.sources[0] == node->origin.sources[0] &&
              (nnk_is(node, map) || nnk_is(node, reduce));
  lw->node = node;
  lw->layer = same ? lw->last_layer : NULL;
  lw->origin = node->origin;
  for (int i = 0; i < node->input_count; i++)
    if (!nnk_origin_merge(lw->lowered->arena, &lw->origin, nnk_value_of(lw, i)->moved))
      lw->status = nnk_out_of_memory(lw->diag);
}

// A long chain of movement names only its last few nodes in the layer that reads it.
enum { MOST_MOVED = 16 };

static void lower_node(nnk_lowering *lw, const nnk_node *node) {
  begin_layer(lw, node);
  int64_t ops = lw->lowered->ops.count;
  bool image = lw->values[node->id].image;
  nnk_value value = lower_primitive(lw);
  if (lw->status) return;
  value.image = image;
  value = nnk_converted(lw, &value, nnk_stored_format(node));
  value.exclusive &= node->uses == 1;
  value.moved = (nnk_origin){0};
  if (lw->lowered->ops.count == ops && node->input_count)
    value.moved = lw->origin.count <= MOST_MOVED ? lw->origin : node->origin;
  else if (lw->layer)
    lw->layer->macs = nnk_saturating_add(lw->layer->macs, nnk_node_macs(node));
  lw->values[node->id] = value;
}

static void lower_output(nnk_lowering *lw, const nnk_node *node, int64_t port) {
  nnk_value *value = &lw->values[node->id];
  nnk_storage *storage = value->storage;
  nnk_format format = nnk_plain_format(node->dtype);
  if (nnk_is_empty(value)) return;
  lw->node = node;
  lw->origin = value->moved.count ? value->moved : node->origin;
  lw->layer = storage->writers && !value->moved.count ? storage->writers->layer : NULL;
  // What was assembled in row-major order for this output alone can be assembled there.
  bool in_place = storage->flat && storage->memory == NNK_SPILLED && value->exclusive &&
                  nnk_same_format(storage->format, format) &&
                  nnk_view_is_contiguous(&value->view) &&
                  nnk_shape_elements(&value->shape) == storage->shape[NNK_C];
  nnk_value output = in_place ? *value : nnk_flat_value(lw, format, &node->shape);
  output.storage->memory = NNK_OUTPUT;
  output.storage->port = port;
  if (!in_place) nnk_write(lw, value, output.storage, output.view);
}

static void note_images(const nnk_graph *graph, nnk_value *values) {
  for (const nnk_node *node = graph->last; node; node = node->previous) {
    bool spatial = nnk_is(node, conv) || nnk_is(node, pool) ||
                   (nnk_is(node, resample) && node->attrs.resample.axes[0] >= 2);
    bool passes_on = values[node->id].image && !nnk_is(node, transpose) && !nnk_is(node, reshape) &&
                     !nnk_is(node, reduce);
    for (int i = 0; i < node->input_count; i++)
      values[node->inputs[i]->id].image |= spatial ? i == 0 : passes_on;
  }
}

nnk_status nnk_lower(const nnk_graph *graph, nnk_lowered *lowered, nnk_diag *diag) {
  nnk_lowering lw = {.lowered = lowered, .diag = diag};
  lw.values = nnk_lowering_new(&lw, graph->id_count, sizeof *lw.values);
  lw.wholes = (nnk_value **)nnk_lowering_new(&lw, graph->id_count, sizeof(nnk_value *));
  if (!lw.values || !lw.wholes) return lw.status;
  for (int64_t i = 0; i < graph->inputs.count; i++) {
    const nnk_node *node = graph->inputs.items[i].node;
    nnk_value *value = &lw.values[node->id];
    *value = nnk_flat_value(&lw, nnk_plain_format(node->dtype), &node->shape);
    value->storage->memory = NNK_INPUT;
    value->storage->port = i;
  }
  note_images(graph, lw.values);
  for (const nnk_node *node = graph->first; node && !lw.status; node = node->next)
    lower_node(&lw, node);
  for (int64_t i = 0; i < graph->outputs.count && !lw.status; i++)
    lower_output(&lw, graph->outputs.items[i].node, i);
  return lw.status;
}
