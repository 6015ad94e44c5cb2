// Sequences of tensors, which exist only during the import.
#include "onnx/ops/call.h"

// Makes the output a sequence, and returns its items to fill in, or NULL.
static nnk_onnx_value *new_sequence(nnk_call *c, int64_t count) {
  if (!nnk_spend(c->importer, count)) return NULL;
  nnk_onnx_value *items =
      nnk_check_memory(c->b, NNK_NEW(&c->importer->arena, nnk_onnx_value, count));
  c->outputs[0] = (nnk_onnx_value){.items = items, .item_count = count};
  return items;
}

// The first input, or an empty sequence after refusing it.
static nnk_onnx_value sequence_input(nnk_call *c) {
  if (!c->inputs[0].items) nnk_invalid(c, "its first input must be a sequence");
  return c->inputs[0];
}

// A position from 0 to `last`, which is also the default.
static int64_t read_position(nnk_call *c, int input, int64_t count, int64_t last) {
  int64_t given = nnk_read_integer(c, NULL, input, last),
          position = given < 0 ? given + count : given;
  if (position < 0 || position > last)
    nnk_invalid(c, "position %lld is outside a sequence of %lld", (long long)given,
                (long long)count);
  return position;
}

static nnk_node *construct(nnk_call *c) {
  nnk_onnx_value *items = new_sequence(c, c->input_count);
  for (int i = 0; items && i < c->input_count; i++) items[i] = c->inputs[i];
  return NULL;
}

static nnk_node *insert(nnk_call *c) {
  nnk_onnx_value old = sequence_input(c);
  if (!nnk_operand_at(c, 1)) return nnk_invalid(c, "only a tensor can be inserted");
  int64_t position = read_position(c, 2, old.item_count, old.item_count);
  nnk_onnx_value *items = new_sequence(c, old.item_count + 1);
  for (int64_t i = 0, next = 0; items && i <= old.item_count; i++)
    items[i] = i == position ? c->inputs[1] : old.items[next++];
  return NULL;
}

static nnk_node *erase(nnk_call *c) {
  nnk_onnx_value old = sequence_input(c);
  int64_t position = read_position(c, 1, old.item_count, old.item_count - 1);
  nnk_onnx_value *items = new_sequence(c, old.item_count - 1);
  for (int64_t i = 0; items && i < old.item_count - 1; i++)
    items[i] = old.items[i + (i >= position)];
  return NULL;
}

static nnk_node *item_at(nnk_call *c) {
  nnk_onnx_value sequence = sequence_input(c);
  int64_t position = read_position(c, 1, sequence.item_count, sequence.item_count - 1);
  if (nnk_ok(c)) c->outputs[0] = sequence.items[position];
  return NULL;
}

static nnk_node *length(nnk_call *c) {
  return nnk_scalar(c->b, NNK_I64, (double)sequence_input(c).item_count);
}

static nnk_node *split(nnk_call *c) {
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", 0), c->x->shape.rank);
  int64_t total = nnk_static_size(c, c->x->shape.dims[axis]), start = 0;
  nnk_integers sizes = nnk_read_integers(c, NULL, 1);
  bool listed = sizes.at && nnk_operand_at(c, 1)->shape.rank;
  bool dropped = !sizes.at && !nnk_attr_int(c, "keepdims", 1);
  int64_t even = sizes.at && !listed ? sizes.at[0] : 1;
  if (even < 1) return nnk_invalid(c, "the size of the parts must be positive");
  int64_t count = listed ? sizes.count : nnk_ceil_div(total, even);
  nnk_onnx_value *items = new_sequence(c, count);
  for (int64_t i = 0; items && i < count; i++) {
    int64_t size = listed ? sizes.at[i] : nnk_min(even, total - start);
    if (size < 0 || size > total - start)
      return nnk_invalid(c, "the parts do not fit axis %d", axis);
    nnk_node *part = nnk_slice_axis(c->b, c->x, axis, start, size, 1);
    items[i] =
        (nnk_onnx_value){dropped ? nnk_remove_axis(c->b, part, axis) : part, c->inputs[0].declared};
    start += size;
  }
  return start == total ? NULL : nnk_invalid(c, "the parts do not fill axis %d", axis);
}

static nnk_node *join(nnk_call *c) {
  nnk_onnx_value sequence = sequence_input(c);
  if (!sequence.item_count) return nnk_invalid(c, "the sequence is empty");
  nnk_node **parts =
      nnk_check_memory(c->b, (void *)NNK_NEW(&c->scratch, nnk_node *, sequence.item_count));
  if (!parts || !nnk_spend(c->importer, sequence.item_count)) return NULL;
  for (int64_t i = 0; i < sequence.item_count; i++) parts[i] = sequence.items[i].node;
  bool new_axis = nnk_attr_int(c, "new_axis", 0);
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", 0), sequence.items[0].node->shape.rank + new_axis);
  c->outputs[0].declared = sequence.items[0].declared;
  return new_axis ? nnk_stack(c, parts, sequence.item_count, axis)
                  : nnk_concat(c->b, parts, (int)sequence.item_count, axis);
}

#define INSIDE "A sequence cannot be an input or an output of the model."
#define AT "The position must be constant."
#define SEQUENCES .flags = NNK_TAKES_SEQUENCES

const nnk_operator nnk_sequences_operators[] = {
    NNK_OPERATOR("SequenceEmpty", 11, "any", "dtype", "", INSIDE, 0, 0, construct),
    NNK_OPERATOR("SequenceConstruct", 11, "any", "", "", INSIDE, 1, NNK_VARIADIC, construct),
    NNK_OPERATOR("SequenceInsert", 11, "any", "", "", AT, 2, 3, insert, SEQUENCES),
    NNK_OPERATOR("SequenceErase", 11, "any", "", "", AT, 1, 2, erase, SEQUENCES),
    NNK_OPERATOR("SequenceAt", 11, "any", "", "", AT, 2, 2, item_at, SEQUENCES),
    NNK_OPERATOR("SequenceLength", 11, "any", "", "constant", "", 1, 1, length, SEQUENCES),
    NNK_OPERATOR("SplitToSequence", 11, "any", "axis keepdims", "slice",
                 "The sizes must be constant.", 1, 2, split),
    NNK_OPERATOR("ConcatFromSequence", 11, "any", "axis new_axis", "concat", "", 1, 1, join,
                 SEQUENCES),
    {{0}},
};
