// Keeping quantized weights quantized while they are rearranged. The scale of every element is
// moved just as its value was; a scale of 0 stands for a zero, which lies on any grid.
#include "ir/internal.h"
#include "ir/ops/common.h"

static nnk_dense element_scales(nnk_builder *b, nnk_arena *scratch, const nnk_node *x) {
  int64_t count = nnk_shape_elements(&x->shape);
  float *scales = nnk_check_memory(b, NNK_NEW(scratch, float, count));
  nnk_dense dense = nnk_dense_of(x, scales);
  if (!scales || !x->weights.bits) return dense;
  nnk_around dims = nnk_around_axis(&dense, x->weights.axis);
  for (int64_t row = 0; count && row < dims.outer * dims.size; row++)
    nnk_repeat_element(scales + row * dims.inner, &x->weights.scales[row % dims.size], NNK_F32,
                       dims.inner);
  return dense;
}

// One scale for each index along `axis`, or NULL if the scales also vary in some other way.
static const float *scales_along(nnk_builder *b, const nnk_dense *each, int axis) {
  nnk_around dims = nnk_around_axis(each, axis);
  float *scales = nnk_check_memory(b, NNK_NEW(&b->graph->arena, float, dims.size)), any = 1;
  const float *next = each->data;
  if (!scales || !nnk_dense_elements(each)) return NULL;
  for (int64_t row = 0; row < dims.outer * dims.size; row++) {
    float *scale = &scales[row % dims.size];
    for (int64_t i = 0; i < dims.inner; i++, next++) {
      if (*next == 0) continue;
      if (*scale != 0 && *scale != *next) return NULL;
      any = *scale = *next;
    }
  }
  for (int64_t i = 0; i < dims.size; i++)
    if (scales[i] == 0) scales[i] = any;
  return scales;
}

static bool is_zero(const nnk_node *x) {
  int64_t count = nnk_is(x, fill) ? 1 : nnk_shape_elements(&x->shape);
  for (int64_t i = 0; i < count; i++)
    if (nnk_real_at(x, i) != 0) return false;
  return true;
}

// The width that all of a node's inputs fit, or 0 if some are not quantized.
static int common_bits(const nnk_node *node) {
  int bits = 0;
  for (int i = 0; i < node->input_count; i++)
    bits = (int)nnk_max(bits, node->inputs[i]->weights.bits);
  for (int i = 0; bits && i < node->input_count; i++)
    if (!node->inputs[i]->weights.bits && !is_zero(node->inputs[i])) return 0;
  return bits;
}

void nnk_carry_weight_grid(nnk_builder *b, const nnk_node *node, nnk_node *folded) {
  int bits = nnk_only_moves(node) ? common_bits(node) : 0;
  if (!bits) return;
  nnk_arena scratch = nnk_arena_make(b->graph->arena.allocator);
  nnk_dense moved = element_scales(b, &scratch, folded);
  nnk_dense *inputs = nnk_check_memory(b, NNK_NEW(&scratch, nnk_dense, node->input_count));
  for (int i = 0; inputs && i < node->input_count; i++)
    inputs[i] = element_scales(b, &scratch, node->inputs[i]);
  nnk_evaluate(b, node, inputs, &moved, &scratch);
  for (int axis = 0; axis < moved.rank && b->status == NNK_OK && !folded->weights.bits; axis++) {
    const float *scales = scales_along(b, &moved, axis);
    if (scales) folded->weights = (nnk_weight_grid){bits, axis, scales};
  }
  nnk_arena_release(&scratch);
}

nnk_node *nnk_weights_along(nnk_builder *b, nnk_node *w, int axis) {
  if (!w->weights.bits || w->weights.axis == axis) return w;
  nnk_node *copy = nnk_leaf(b, &nnk_op_constant, w->dtype, &w->shape, w->data);
  if (!copy) return NULL;
  nnk_arena scratch = nnk_arena_make(b->graph->arena.allocator);
  nnk_dense each = element_scales(b, &scratch, w);
  const float *scales = each.data ? scales_along(b, &each, axis) : NULL;
  if (scales) copy->weights = (nnk_weight_grid){w->weights.bits, axis, scales};
  nnk_arena_release(&scratch);
  return copy;
}
