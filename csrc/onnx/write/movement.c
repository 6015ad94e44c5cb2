#include <string.h>

#include "onnx/write/writer.h"

nnk_out_value *nnk_out_reshaped(nnk_writer *w, nnk_out_value *x, const nnk_shape *shape) {
  nnk_shape asked = *shape;
  int symbols = 0;
  bool empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    symbols += nnk_is_symbolic(shape->dims[axis]);
    empty |= !shape->dims[axis];
  }
  for (int axis = 0; symbols == 1 && !empty && axis < shape->rank; axis++)
    if (nnk_is_symbolic(shape->dims[axis])) asked.dims[axis] = -1;
  nnk_out_value *reshaped = NNK_OUT(w, "Reshape", x, nnk_out_sizes(w, asked.dims, asked.rank));
  if (empty) nnk_out_need(w, 14, "reshaping an empty tensor");
  if (empty || (symbols > 1 && w->opset >= 14)) nnk_out_int(w, "allowzero", 1);
  return reshaped;
}

nnk_out_value *nnk_out_transposed(nnk_writer *w, nnk_out_value *x, const int64_t *order, int rank) {
  if (!rank) return x;
  nnk_out_value *transposed = NNK_OUT(w, "Transpose", x);
  nnk_out_ints(w, "perm", order, rank);
  return transposed;
}

// ONNX's pixel shuffles, each a reshape to six axes, a transpose, and a reshape back to four.
typedef struct shuffle {
  const char *type, *mode;
  int64_t order[6];
  int blocks[2], rows, columns;  // axes of the six
} shuffle;

static const shuffle SHUFFLES[] = {
    {"DepthToSpace", "DCR", {0, 3, 4, 1, 5, 2}, {1, 2}, 4, 5},
    {"DepthToSpace", "CRD", {0, 1, 4, 2, 5, 3}, {2, 3}, 4, 5},
    {"SpaceToDepth", NULL, {0, 3, 5, 1, 2, 4}, {3, 5}, 2, 4},
};

// The block size if `reshape` ends this shuffle, and otherwise 0.
static int64_t match_shuffle(nnk_writer *w, const nnk_node *reshape, const shuffle *s) {
  const nnk_node *transpose = reshape->inputs[0];
  if (!nnk_is(transpose, transpose) || transpose->shape.rank != 6 || transpose->grid.dtype ||
      memcmp(transpose->attrs.transpose.order, s->order, sizeof s->order) != 0)
    return 0;
  const nnk_node *split = transpose->inputs[0];
  if (!nnk_is(split, reshape) || split->grid.dtype || split->dtype != NNK_F32) return 0;
  const nnk_dim *six = split->shape.dims;
  int64_t block = six[s->blocks[0]];
  if (block < 1 || six[s->blocks[1]] != block) return 0;
  nnk_builder *b = &w->build;
  nnk_dim channels = six[15 - s->blocks[0] - s->blocks[1] - s->rows - s->columns];  // the axis left
  nnk_shape deep = {4,
                    {six[0], nnk_dim_apply(b, NNK_DIM_MUL, channels, block * block), six[s->rows],
                     six[s->columns]}};
  nnk_shape wide = {4,
                    {six[0], channels, nnk_dim_apply(b, NNK_DIM_MUL, six[s->rows], block),
                     nnk_dim_apply(b, NNK_DIM_MUL, six[s->columns], block)}};
  bool matches = nnk_shape_equal(&split->inputs[0]->shape, s->mode ? &deep : &wide) &&
                 nnk_shape_equal(&reshape->shape, s->mode ? &wide : &deep);
  return matches ? block : 0;
}

nnk_out_value *nnk_write_reshape(nnk_writer *w) {
  nnk_out_value *scattered = nnk_out_scatter_in_shape(w);
  if (scattered) return scattered;
  for (const shuffle *s = SHUFFLES; s < SHUFFLES + NNK_COUNT(SHUFFLES); s++) {
    int64_t block = match_shuffle(w, w->node, s);
    if (!block) continue;
    nnk_out_value *shuffled =
        NNK_OUT(w, s->type, w->values[w->node->inputs[0]->inputs[0]->inputs[0]->id]);
    nnk_out_int(w, "blocksize", block);
    if (s->mode) nnk_out_string(w, "mode", s->mode);
    return shuffled;
  }
  return nnk_out_reshaped(w, nnk_out_input(w, 0), &w->node->shape);
}

nnk_out_value *nnk_write_transpose(nnk_writer *w) {
  return nnk_out_transposed(w, nnk_out_input(w, 0), w->node->attrs.transpose.order,
                            w->node->shape.rank);
}

nnk_out_value *nnk_write_slice(nnk_writer *w) {
  nnk_out_value *part = nnk_out_split_part(w);
  if (part) return part;
  const nnk_slice_attrs *slice = &w->node->attrs.slice;
  const nnk_shape *whole = &w->node->inputs[0]->shape;
  nnk_dim lists[4][NNK_MAX_RANK] = {{0}};  // starts, ends, axes, steps
  int count = 0;
  for (int axis = 0; axis < whole->rank; axis++) {
    int64_t step = slice->step[axis];
    if (!slice->start[axis] && step == 1 && slice->size[axis] == whole->dims[axis]) continue;
    nnk_dim span = nnk_dim_apply(&w->build, NNK_DIM_MUL, slice->size[axis], step);
    nnk_dim end = nnk_dim_apply(&w->build, NNK_DIM_ADD, slice->start[axis], span);
    if (step < 0 && end < 0)  // counted from the back, since -1 would mean the last element
      end = nnk_dim_apply(&w->build, NNK_DIM_SUB, end, whole->dims[axis]);
    lists[0][count] = slice->start[axis];
    lists[1][count] = step > 0 && !nnk_is_symbolic(end) && whole->dims[axis] >= 0
                          ? nnk_min(end, whole->dims[axis])
                          : end;
    lists[2][count] = axis;
    lists[3][count++] = step;
  }
  nnk_out_value *inputs[5] = {nnk_out_input(w, 0)};
  for (int i = 0; i < 4; i++) inputs[1 + i] = nnk_out_sizes(w, lists[i], count);
  return count ? nnk_out_apply(w, "Slice", inputs, 5) : inputs[0];
}

nnk_out_value *nnk_write_expand(nnk_writer *w) {
  const nnk_shape *from = &w->node->inputs[0]->shape;
  nnk_shape to = w->node->shape;
  for (int back = 1; back <= from->rank; back++) {
    nnk_dim *size = &to.dims[to.rank - back];
    if (nnk_is_symbolic(*size) && *size == from->dims[from->rank - back]) *size = 1;
  }
  return NNK_OUT(w, "Expand", nnk_out_input(w, 0), nnk_out_sizes(w, to.dims, to.rank));
}

nnk_out_value *nnk_write_tile(nnk_writer *w) {
  return NNK_OUT(w, "Tile", nnk_out_input(w, 0),
                 nnk_out_sizes(w, w->node->attrs.type.dims, w->node->shape.rank));
}

nnk_out_value *nnk_write_concat(nnk_writer *w) {
  int count = w->node->input_count;
  nnk_out_value **parts = nnk_out_allocate(w, (size_t)count, sizeof(nnk_out_value *));
  if (!parts) return &w->placeholder;
  for (int i = 0; i < count; i++) parts[i] = nnk_out_input(w, i);
  nnk_out_value *joined = nnk_out_apply(w, "Concat", parts, count);
  nnk_out_int(w, "axis", w->node->attrs.along.axis);
  return joined;
}

nnk_out_value *nnk_out_padded(nnk_writer *w, nnk_out_value *x, const nnk_dim *pads, int rank,
                              double value) {
  bool any = false;
  for (int i = 0; i < 2 * rank; i++) any |= pads[i] != 0;
  if (!any) return x;
  nnk_out_value *amounts = nnk_out_sizes(w, pads, 2 * rank);
  return NNK_OUT(w, "Pad", x, amounts, nnk_out_scalar(w, x->dtype, value));
}

nnk_out_value *nnk_write_pad(nnk_writer *w) {
  static const char *const MODES[] = {[NNK_PAD_EDGE] = "edge", "reflect", "wrap"};
  const nnk_pad_attrs *pad = &w->node->attrs.pad;
  int rank = w->node->shape.rank;
  nnk_dim pads[2 * NNK_MAX_RANK] = {0};
  memcpy(pads, pad->begin, (size_t)rank * sizeof *pads);
  memcpy(pads + rank, pad->end, (size_t)rank * sizeof *pads);
  if (pad->mode == NNK_PAD_CONSTANT)
    return nnk_out_padded(w, nnk_out_input(w, 0), pads, rank, pad->value);
  if (pad->mode == NNK_PAD_WRAP) nnk_out_need(w, 19, "padding that wraps round");
  nnk_out_value *padded = NNK_OUT(w, "Pad", nnk_out_input(w, 0), nnk_out_sizes(w, pads, 2 * rank));
  nnk_out_string(w, "mode", MODES[pad->mode]);
  return padded;
}
