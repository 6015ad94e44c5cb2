#include "runtime/buffer.h"

bool nnk_buffer_is_plain(const nnk_buffer *buffer) {
  if (buffer->memory == NNK_RING_BUFFER) return true;
  for (int64_t i = 0; i < buffer->factor_count; i++) {
    const nnk_factor *factor = &buffer->factors[i];
    if (factor->axis == NNK_N) continue;
    if (factor->size != buffer->shape[factor->axis]) return false;
    if (factor->axis == NNK_C && factor->stride != 1) return false;
  }
  return true;
}

nnk_span nnk_buffer_reach(const nnk_buffer *buffer) {
  nnk_span reach = {buffer->offset, buffer->offset};
  if (buffer->memory == NNK_RING_BUFFER) {
    reach.end = nnk_saturating_add(reach.end, nnk_saturating_mul(buffer->slots, buffer->row_bytes));
    return reach;
  }
  if (buffer->shape[NNK_C] == 0) return reach;
  int64_t size = nnk_element_bytes(buffer);
  for (int64_t i = 0; i < buffer->factor_count; i++) {
    const nnk_factor *factor = &buffer->factors[i];
    int64_t far = nnk_saturating_mul(nnk_saturating_mul(factor->size - 1, factor->stride), size);
    int64_t *side = far < 0 ? &reach.begin : &reach.end;
    *side = nnk_saturating_add(*side, far);
  }
  reach.end = nnk_saturating_add(reach.end, size);
  return reach;
}

bool nnk_buffer_is_streamed(const nnk_buffer *buffer) {
  int64_t least =
      buffer->memory == NNK_OUTPUT ? NNK_STREAMED_OUTPUT_BYTES : NNK_STREAMED_SPILL_BYTES;
  return !nnk_on_chip(buffer) && nnk_length(nnk_buffer_reach(buffer)) >= least;
}

int64_t nnk_buffer_distance(const nnk_buffer *buffer, int axis, int64_t index) {
  int64_t distance = 0;
  for (int64_t i = buffer->factor_count - 1; i >= 0 && index; i--) {
    const nnk_factor *factor = &buffer->factors[i];
    if (factor->axis != axis) continue;
    distance += index % factor->size * factor->stride;
    index /= factor->size;
  }
  return distance * nnk_element_bytes(buffer);
}

nnk_tile nnk_buffer_tile(const nnk_buffer *buffer, unsigned char *base, int64_t batch,
                         nnk_box box) {
  int64_t size = nnk_element_bytes(buffer), pixel = buffer->shape[NNK_C] * size;
  int64_t strides[NNK_AXES] = {0, buffer->shape[NNK_X] * pixel, pixel, size};
  for (int64_t i = 0; i < buffer->factor_count; i++)
    strides[buffer->factors[i].axis] = buffer->factors[i].stride * size;
  int64_t offset = buffer->offset + nnk_buffer_distance(buffer, NNK_N, batch);
  if (!nnk_box_is_empty(&box))
    offset += box.y.begin * strides[NNK_Y] + box.x.begin * strides[NNK_X] + box.c.begin * size;
  return (nnk_tile){
      .data = base ? base + offset : NULL,
      .box = box,
      .slots = nnk_max(nnk_length(box.y), 1),
      .row_stride = strides[NNK_Y],
      .pixel_stride = strides[NNK_X],
      .channel_stride = size,
      .format = nnk_buffer_format(buffer),
  };
}
