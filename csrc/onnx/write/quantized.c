// Grids, as QuantizeLinear and DequantizeLinear.
#include <math.h>

#include "onnx/write/writer.h"

nnk_out_value *nnk_out_rounded(nnk_writer *w, nnk_out_value *x, nnk_format grid) {
  if (grid.dtype == NNK_I16) nnk_out_need(w, 21, "a 16-bit activation");
  nnk_out_value *scale = nnk_out_scalar(w, NNK_F32, grid.scale);
  nnk_out_value *zero_point = nnk_out_scalar(w, grid.dtype, grid.zero_point);
  return NNK_OUT(w, "DequantizeLinear", NNK_OUT(w, "QuantizeLinear", x, scale, zero_point), scale,
                 zero_point);
}

// From a shape to that of the node being written.
static nnk_out_value *reshaped(nnk_writer *w, nnk_out_value *bytes, const nnk_shape *from) {
  const nnk_shape *shape = &w->node->shape;
  bytes->dtype = NNK_U8;
  if (nnk_shape_equal(from, shape)) return bytes;
  return NNK_OUT(w, "Reshape", bytes, nnk_out_sizes(w, shape->dims, shape->rank));
}

nnk_out_value *nnk_out_bytes(nnk_writer *w, nnk_out_value *x, const nnk_shape *shape) {
  nnk_out_value *scale = nnk_out_scalar(w, NNK_F32, 1), *zero_point = nnk_out_scalar(w, NNK_U8, 0);
  return reshaped(w, NNK_OUT(w, "QuantizeLinear", x, scale, zero_point), shape);
}

nnk_out_value *nnk_write_dequantize(nnk_writer *w) {
  nnk_out_value *bytes = reshaped(w, nnk_out_input(w, 0), &w->node->inputs[0]->shape);
  nnk_out_value *scale = nnk_out_scalar(w, NNK_F32, w->node->grid.scale);
  nnk_out_value *zero_point = nnk_out_scalar(w, NNK_U8, w->node->grid.zero_point);
  return NNK_OUT(w, "DequantizeLinear", bytes, scale, zero_point);
}

nnk_out_value *nnk_write_quantize(nnk_writer *w) {
  return nnk_out_bytes(w, nnk_out_input(w, 0), &w->node->inputs[0]->shape);
}

static nnk_out_value *dequantized(nnk_writer *w, nnk_dense codes, const float *scales, int axis) {
  int64_t channels = codes.shape[axis];
  void *zeros = nnk_out_allocate(w, (size_t)channels, nnk_dtype_size(codes.dtype));
  nnk_out_value *stored = nnk_out_tensor(w, codes), *scale = nnk_out_floats(w, scales, channels);
  nnk_out_value *zero_point = nnk_out_tensor(w, (nnk_dense){zeros, codes.dtype, 1, {channels}});
  nnk_out_value *real = NNK_OUT(w, "DequantizeLinear", stored, scale, zero_point);
  nnk_out_int(w, "axis", axis);
  real->dtype = NNK_F32;
  return real;
}

nnk_out_value *nnk_out_weights(nnk_writer *w, const nnk_node *constant, int dropped_axes) {
  nnk_dense dense = {
      (void *)constant->data, constant->dtype, constant->shape.rank - dropped_axes, {0}};
  for (int axis = 0; axis < dense.rank; axis++)
    dense.shape[axis] = constant->shape.dims[dropped_axes + axis];
  nnk_weight_grid grid = constant->weights;
  if (!grid.bits) return nnk_out_tensor(w, dense);
  if (grid.bits == 16) nnk_out_need(w, 21, "a 16-bit weight");
  dense.dtype = grid.bits == 8 ? NNK_I8 : NNK_I16;
  dense.data = nnk_out_allocate(w, (size_t)nnk_dense_elements(&dense), nnk_dtype_size(dense.dtype));
  if (dense.data) nnk_weight_codes(constant, dense.data);
  return dequantized(w, dense, grid.scales, grid.axis - dropped_axes);
}

nnk_out_value *nnk_write_constant(nnk_writer *w) { return nnk_out_weights(w, w->node, 0); }

// The bias of an integer layer counts in units of its sums. One that int32 cannot hold stays float.
nnk_out_value *nnk_out_bias(nnk_writer *w) {
  const nnk_node *layer = w->node;
  if (layer->input_count < 3) return NULL;
  const nnk_node *weights = layer->inputs[1], *bias = layer->inputs[2];
  nnk_format in = w->grids[layer->inputs[0]->id];
  if (!in.dtype || !weights->weights.bits || nnk_is(layer, conv_transpose) ||
      weights->shape.dims[weights->weights.axis] != bias->shape.dims[0])
    return nnk_out_input(w, 2);
  int64_t channels = bias->shape.dims[0];
  int32_t *codes = nnk_out_allocate(w, (size_t)channels, sizeof *codes);
  float *scales = nnk_out_allocate(w, (size_t)channels, sizeof *scales);
  if (!codes || !scales) return &w->placeholder;
  for (int64_t c = 0; c < channels; c++) {
    double scale = (double)in.scale * weights->weights.scales[c];
    double whole = rint(nnk_real_at(bias, c) / scale);
    scales[c] = (float)scale;
    if (!(fabs(whole) <= INT32_MAX) || !isnormal(scales[c])) return nnk_out_input(w, 2);
    codes[c] = (int32_t)whole;
  }
  return dequantized(w, (nnk_dense){codes, NNK_I32, 1, {channels}}, scales, 0);
}
