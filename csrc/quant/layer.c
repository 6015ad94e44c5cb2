#include "quant/layer.h"

#include "ir/build.h"
#include "quant/names.h"

// The copy has the origin of the stage's last node, where a map of the model has its own.
bool nnk_rounds_frame(const nnk_node *node) {
  if (node->keep_float || node->name || !nnk_is(node, map) || node->input_count == 0) return false;
  nnk_origin ours = node->origin, stage = node->inputs[0]->origin;
  return node->inputs[0]->keep_float && ours.count == 1 && stage.count == 1 &&
         ours.sources[0]->index == stage.sources[0]->index;
}

const char *nnk_layer_name(const nnk_node *node) {
  if (nnk_rounds_frame(node)) node = nnk_inside_output(node->inputs[0]);
  if (node->name) return node->name;
  return node->origin.count ? node->origin.sources[node->origin.count - 1]->name : node->op->name;
}

bool nnk_has_weights(const nnk_node *layer) {
  const nnk_node *weights = layer->inputs[1];
  return nnk_is_known(weights) && nnk_shape_elements(&weights->shape) > 0;
}

nnk_weight_layout nnk_weight_layout_of(const nnk_node *layer) {
  const nnk_shape *shape = &layer->inputs[1]->shape;
  const nnk_dim *dims = shape->dims;
  if (nnk_is(layer, conv)) {
    return (nnk_weight_layout){.outputs = dims[0],
                               .groups = layer->attrs.conv.groups,
                               .inputs = dims[1],
                               .taps = dims[2] * dims[3],
                               .output_stride = dims[1] * dims[2] * dims[3],
                               .column_stride = 1,
                               .channel_axis = 1};
  }
  int last = shape->rank - 1;
  return (nnk_weight_layout){.outputs = dims[last],
                             .groups = 1,
                             .inputs = dims[last - 1],
                             .taps = 1,
                             .output_stride = 1,
                             .column_stride = dims[last],
                             .weight_axis = last,
                             .channel_axis = last,
                             .batched = nnk_shape_elements(shape) > dims[last] * dims[last - 1]};
}

nnk_bounds nnk_layer_bounds(const nnk_node *layer) {
  return nnk_is(layer, conv) ? layer->attrs.conv.bounds : layer->attrs.matmul.bounds;
}

nnk_channel_view nnk_view_around(const nnk_shape *shape, int axis) {
  nnk_channel_view view = {1, axis < 0 ? 1 : shape->dims[axis], 1};
  for (int i = 0; i < shape->rank; i++) {
    if (i < axis) view.outer *= shape->dims[i];
    if (i > axis) view.inner *= shape->dims[i];
  }
  return view;
}

int nnk_weight_bits(const nnk_node *layer) {
  const nnk_node *w = layer->inputs[1];
  if (w->weights.bits != 16) return w->weights.bits;
  nnk_channel_view view = nnk_view_around(&w->shape, w->weights.axis);
  for (int64_t c = 0; c < view.channels; c++) {
    float low = 0, high = 0;
    for (int64_t o = 0; o < view.outer; o++) {
      const float *run = (const float *)w->data + (o * view.channels + c) * view.inner;
      for (int64_t i = 0; i < view.inner; i++) {
        low = run[i] < low ? run[i] : low;
        high = run[i] > high ? run[i] : high;
      }
    }
    if ((high - low) / w->weights.scales[c] > UINT8_MAX + 0.5F) return 16;
  }
  return 8;
}
