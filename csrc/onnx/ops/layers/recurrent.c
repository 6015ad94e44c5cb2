// RNN, GRU and LSTM, unrolled over time.
#include <math.h>

#include "base/bytes.h"
#include "onnx/ops/call.h"

enum { RNN = 1, GRU = 3, LSTM = 4 };  // each is its number of gates
enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

// One direction of one layer.
typedef struct layer {
  nnk_call *c;
  int direction;
  int64_t width;
  nnk_node *recurrence, *recurrence_bias;  // [width, gates * width], and a row of that or NULL
  nnk_node *peepholes;                     // or NULL
  nnk_node *hidden, *cell;                 // [batch, width]
} layer;

// This direction's part of an operand; NULL if it is omitted.
static nnk_node *own_part(const layer *l, int input, int rank) {
  nnk_node *x = nnk_operand_at(l->c, input);
  if (!x || !nnk_require_rank(l->c, x, rank, rank, l->c->node->inputs.items[input])) return NULL;
  bool batch_first = rank == 3 && input >= FIRST_HIDDEN && nnk_attr_int(l->c, "layout", 0);
  return nnk_take(l->c->b, x, batch_first, l->direction);
}

// `count` gates' columns, from gate `first`.
static nnk_node *gates(const layer *l, nnk_node *x, int first, int count) {
  if (!x) return NULL;
  return nnk_slice_axis(l->c->b, x, x->shape.rank - 1, first * l->width, count * l->width, 1);
}

// Applies the layer's activation number `which`.
static nnk_node *activate(const layer *l, int which, nnk_node *x) {
  nnk_call *c = l->c;
  int kind = c->op->variant;
  int64_t index = l->direction * (kind == RNN ? 1 : kind - 1) + which;
  const nnk_attribute *given = nnk_attr(c, "activations");
  if (given && (!given->texts || index >= given->count))
    return nnk_invalid(c, "'activations' has too few names");
  bool is_gate = which == 0 && kind != RNN;
  const char *name = is_gate ? "Sigmoid" : "Tanh";
  if (given) name = given->texts[index];
  double clip = nnk_attr_real(c, "clip", INFINITY);
  if (clip < INFINITY && which < 2) x = nnk_clamped(c->b, x, -clip, clip);
  if (nnk_equal_ignoring_case(name, "Sigmoid")) return nnk_unary(c->b, NNK_X_SIGMOID, x);
  if (nnk_equal_ignoring_case(name, "Tanh")) return nnk_unary(c->b, NNK_X_TANH, x);
  if (nnk_equal_ignoring_case(name, "Relu")) return nnk_clamped(c->b, x, 0, INFINITY);
  return nnk_unsupported(c, "the activation is %s, and must be Sigmoid, Tanh or Relu", name);
}

static nnk_node *recur(const layer *l, nnk_node *hidden) {
  return nnk_matmul(l->c->b, hidden, l->recurrence, l->recurrence_bias);
}

// Each cell takes the input's share of the gates.
static void rnn_cell(layer *l, nnk_node *fed) {
  l->hidden = activate(l, 0, nnk_plus(l->c->b, fed, recur(l, l->hidden)));
}

static void gru_cell(layer *l, nnk_node *fed) {
  nnk_builder *b = l->c->b;
  nnk_node *recurred = recur(l, l->hidden), *both = gates(l, fed, 0, 2);
  both = activate(l, 0, nnk_plus(b, both, gates(l, recurred, 0, 2)));
  nnk_node *update = gates(l, both, 0, 1), *reset = gates(l, both, 1, 1);
  nnk_node *remembered = nnk_attr_int(l->c, "linear_before_reset", 0)
                             ? nnk_times(b, reset, gates(l, recurred, 2, 1))
                             : gates(l, recur(l, nnk_times(b, reset, l->hidden)), 2, 1);
  nnk_node *fresh = activate(l, 1, nnk_plus(b, remembered, gates(l, fed, 2, 1)));
  l->hidden = nnk_affine(b, nnk_minus(b, l->hidden, fresh), update, fresh);
}

static nnk_node *lstm_gate(const layer *l, nnk_node *sums, int gate) {
  nnk_node *sum = gates(l, sums, gate, 1);
  if (l->peepholes) sum = nnk_affine(l->c->b, l->cell, gates(l, l->peepholes, gate, 1), sum);
  return activate(l, 0, sum);
}

static void lstm_cell(layer *l, nnk_node *fed) {
  enum { IN, OUT, FORGET, CANDIDATE };
  nnk_builder *b = l->c->b;
  nnk_node *sums = nnk_plus(b, fed, recur(l, l->hidden)), *in = lstm_gate(l, sums, IN);
  nnk_node *forget = nnk_attr_int(l->c, "input_forget", 0) ? nnk_minus(b, nnk_real(b, 1), in)
                                                           : lstm_gate(l, sums, FORGET);
  nnk_node *added = nnk_times(b, in, activate(l, 1, gates(l, sums, CANDIDATE, 1)));
  l->cell = nnk_affine(b, l->cell, forget, added);
  nnk_node *out = lstm_gate(l, sums, OUT);
  l->hidden = nnk_times(b, out, activate(l, 2, l->cell));
}

// Returns the output at `time`. A sequence that has ended keeps its state, and gives zeros.
static nnk_node *advance(layer *l, nnk_node *fed, nnk_node *lengths, int64_t time) {
  nnk_builder *b = l->c->b;
  layer before = *l;
  int kind = l->c->op->variant;
  if (kind == RNN)
    rnn_cell(l, fed);
  else if (kind == GRU)
    gru_cell(l, fed);
  else
    lstm_cell(l, fed);
  if (!lengths) return l->hidden;
  nnk_node *live = nnk_binary(b, NNK_X_LESS, nnk_real(b, (double)time), lengths);
  l->hidden = nnk_select(b, live, l->hidden, before.hidden);
  if (kind == LSTM) l->cell = nnk_select(b, live, l->cell, before.cell);
  return nnk_masked(b, live, l->hidden, 0);
}

// Runs over x[time, batch, features], and returns the hidden state at every time.
static nnk_node *unroll(layer *l, nnk_node *x, bool backward) {
  nnk_call *c = l->c;
  nnk_builder *b = c->b;
  int kind = c->op->variant;
  nnk_node *bias = own_part(l, BIAS, 2), *lengths = nnk_operand_at(c, LENGTHS);
  nnk_node *zeros = nnk_fill(b, NNK_F32, NNK_SHAPE(x->shape.dims[1], l->width), 0);
  l->recurrence = nnk_move_axis(b, own_part(l, RECURRENCE, 3), 0, 1);
  l->recurrence_bias = gates(l, bias, kind, kind);
  nnk_node *input_bias = gates(l, bias, 0, kind);
  if (bias && kind != GRU) {  // whose reset gate may come between the two
    input_bias = nnk_plus(b, input_bias, l->recurrence_bias);
    l->recurrence_bias = NULL;
  }
  l->peepholes = own_part(l, PEEPHOLES, 2);
  l->hidden = nnk_operand_at(c, FIRST_HIDDEN) ? own_part(l, FIRST_HIDDEN, 3) : zeros;
  l->cell = nnk_operand_at(c, FIRST_CELL) ? own_part(l, FIRST_CELL, 3) : zeros;
  if (lengths) lengths = nnk_along_axis(b, nnk_cast(b, lengths, NNK_F32), 0, 2);
  nnk_node *weights = nnk_move_axis(b, own_part(l, WEIGHTS, 3), 0, 1);
  nnk_node *fed = nnk_matmul(b, x, weights, input_bias);
  int64_t count = nnk_static_size(c, x->shape.dims[0]);
  if (!nnk_spend(c->importer, count)) return NULL;
  nnk_node **outputs = nnk_check_memory(b, (void *)NNK_NEW(&c->scratch, nnk_node *, count));
  for (int64_t i = 0; outputs && i < count && nnk_ok(c); i++) {
    int64_t time = backward ? count - 1 - i : i;
    outputs[time] = advance(l, nnk_take(b, fed, 0, time), lengths, time);
  }
  return outputs ? nnk_stack(c, outputs, count, 0) : NULL;
}

static nnk_node *recurrent(nnk_call *c) {
  enum { FORWARD, REVERSE, BOTH };
  const nnk_node *recurrence = nnk_operand_at(c, RECURRENCE);
  if (!nnk_require_rank(c, c->x, 3, 3, "X") || !nnk_require_rank(c, recurrence, 3, 3, "R"))
    return NULL;
  int way = nnk_attr_choice(c, "direction", "forward reverse bidirectional");
  int count = way == BOTH ? 2 : 1, batch_first = nnk_attr_int(c, "layout", 0) != 0;
  int64_t width = nnk_static_size(c, recurrence->shape.dims[2]);
  if (nnk_attr_int(c, "hidden_size", width) != width ||
      !nnk_shape_equal(&recurrence->shape, NNK_SHAPE(count, c->op->variant * width, width)))
    return nnk_invalid(c, "R does not fit the direction and hidden_size");
  nnk_node *x = nnk_move_axis(c->b, c->x, batch_first, 0), *all[2], *hidden[2], *cell[2];
  if (!x) return NULL;
  for (int i = 0; i < count; i++) {
    layer l = {c, i, width};
    all[i] = unroll(&l, x, way == REVERSE || i);
    hidden[i] = l.hidden;
    cell[i] = l.cell;
  }
  nnk_set_output(c, 1, nnk_stack(c, hidden, count, batch_first));
  if (c->op->variant == LSTM) nnk_set_output(c, 2, nnk_stack(c, cell, count, batch_first));
  return nnk_move_axis(c->b, nnk_stack(c, all, count, 1), 2, batch_first ? 0 : 2);
}

#define RECURRENT(name, attributes, ...)                                                     \
  NNK_OPERATOR(name, 7, "float", "activations clip direction hidden_size layout" attributes, \
               "matmul map", "Unrolled. The activations may be Sigmoid, Tanh and Relu.", 3,  \
               __VA_ARGS__)

const nnk_operator nnk_recurrent_operators[] = {
    RECURRENT("RNN", "", 6, recurrent, RNN),
    RECURRENT("GRU", " linear_before_reset", 6, recurrent, GRU),
    RECURRENT("LSTM", " input_forget", 8, recurrent, LSTM),
    {{0}},
};
