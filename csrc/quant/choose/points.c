// Sorting roundings into points, giving each its first precision, and marking a graph from them.
#include "quant/exact.h"
#include "quant/quantizer.h"

enum { MOST_COVARIANCE_FLOATS = 1 << 26 };

bool nnk_target_multiplies(const nnk_target *target, int x_bits, int w_bits) {
  const nnk_figures *has = &target->has;
  return (x_bits != 16 || has->int16_activations) && (w_bits != 16 || has->int16_weights) &&
         (x_bits != 16 || w_bits != 16 || has->int16_both);
}

void nnk_operand_points(const nnk_quantizer *q, const nnk_node *layer, nnk_quant_point *points[2]) {
  points[0] = nnk_notes_of(q, layer->inputs[0])->point;
  points[1] = nnk_has_weights(layer) ? nnk_notes_of(q, layer)->weight_point
                                     : nnk_notes_of(q, layer->inputs[1])->point;
}

static nnk_quant_point *add_point(nnk_quantizer *q, nnk_node *node, int chosen_bits) {
  nnk_quant_point *point = NNK_NEW(&q->arena, nnk_quant_point, 1);
  if (!point || !NNK_PUSH(&q->arena, &q->points, point)) return NULL;
  *point =
      (nnk_quant_point){.node = node, .bits = chosen_bits ? chosen_bits : 8, .chosen = chosen_bits};
  point->index = q->points.count - 1;
  return point;
}

static bool chooses_grid(const nnk_notes *notes) {
  return notes->choice.bits || nnk_choice_has_range(&notes->choice);
}

// A part on its concat's grid is written straight into it. That is given up where the part's other
// readers would lose too much by it. The concat's range must cover all of the part.
static void share_with_parts(nnk_quantizer *q, const nnk_node *concat) {
  nnk_quant_point *point = nnk_notes_of(q, concat)->point;
  for (int i = 0; i < concat->input_count; i++) {
    nnk_node *part = concat->inputs[i];
    bool read_elsewhere = part->uses > 1;
    while (!nnk_notes_of(q, part)->rounded &&
           (nnk_is(part, reshape) || nnk_is(part, transpose) || nnk_is(part, resample))) {
      part = part->inputs[0];
      read_elsewhere |= part->uses > 1;
    }
    nnk_notes *notes = nnk_notes_of(q, part);
    if (!notes->rounded || notes->point || chooses_grid(notes)) continue;
    if (notes->exact != nnk_notes_of(q, concat)->exact) continue;
    if (nnk_is(part, input) || nnk_is(part, softmax) || (read_elsewhere && q->arithmetic)) continue;
    if (read_elsewhere &&
        3 * nnk_width(nnk_node_range(q, part, (nnk_coverage){q->reach})) < nnk_width(point->seen))
      continue;
    notes->point = point;
  }
}

static nnk_status make_activation_points(nnk_quantizer *q) {
  for (nnk_node *node = q->graph->last; node; node = node->previous) {
    nnk_notes *notes = nnk_notes_of(q, node);
    if (!notes->rounded) continue;
    if (!notes->point) {
      int bits = notes->choice.bits == 24 && !q->arithmetic ? 32 : notes->choice.bits;
      notes->point = add_point(q, node, bits);
      if (!notes->point) return nnk_out_of_memory(q->diag);
      notes->point->seen = nnk_node_range(q, node, (nnk_coverage){q->reach});
      notes->point->unseen = nnk_node_range(q, node, (nnk_coverage){q->reach, .unseen = true});
    }
    if (nnk_is(node, concat)) share_with_parts(q, node);
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_notes *notes = nnk_notes_of(q, node);
    if (notes->rounded || !nnk_moves_values(node) || nnk_is(node, concat)) continue;
    notes->point = nnk_notes_of(q, node->inputs[0])->point;
  }
  return NNK_OK;
}

// By the id of a layer's weights.
typedef struct weights_readers {
  nnk_quant_point *point;
  nnk_node *exact;  // for the layers among them that stay in float
} weights_readers;

static nnk_status give_weight_point(nnk_quantizer *q, nnk_node *layer, nnk_quant_point **point) {
  nnk_notes *notes = nnk_notes_of(q, layer);
  int chosen = notes->choice.weight_bits;
  if (!*point) {
    *point = add_point(q, layer, chosen);
    if (!*point) return nnk_out_of_memory(q->diag);
    (*point)->is_weights = true;
    (*point)->exact.values = layer->inputs[1]->data;
    bool has_own_bias = layer->input_count > 2 && !nnk_shares_weights(layer);
    (*point)->exact.bias = has_own_bias ? layer->inputs[2]->data : NULL;
  } else if (chosen) {
    (*point)->bits = (int)nnk_max((*point)->bits, chosen);
    (*point)->chosen = true;
  }
  notes->weight_point = *point;
  return NNK_OK;
}

// Parts a float layer from the weights that other layers will round.
static nnk_status keep_weights_exact(nnk_quantizer *q, nnk_node *layer, nnk_node **exact) {
  nnk_node *shared = layer->inputs[1];
  nnk_builder b = {.graph = q->graph, .before = layer, .origin = layer->origin, .diag = q->diag};
  if (!*exact) *exact = nnk_emit(&b, shared);
  if (!*exact) return b.status;
  size_t bytes = (size_t)layer->input_count * sizeof(nnk_node *);
  nnk_node **inputs = nnk_arena_copy(&q->graph->arena, (void *)layer->inputs, bytes);
  if (!inputs) return nnk_out_of_memory(q->diag);
  inputs[1] = *exact;
  layer->inputs = inputs;
  (*exact)->uses++;
  shared->uses--;
  return NNK_OK;
}

static nnk_status make_weight_points(nnk_quantizer *q) {
  weights_readers *of = NNK_NEW(&q->arena, weights_readers, q->graph->id_count);
  if (!of) return nnk_out_of_memory(q->diag);
  NNK_FOR_NODES(node, q->graph) {
    const nnk_quant_point *x =
        nnk_has_float_weights(node) ? nnk_notes_of(q, node->inputs[0])->point : NULL;
    if (x && x->bits != 32) NNK_TRY(give_weight_point(q, node, &of[node->inputs[1]->id].point));
  }
  NNK_FOR_NODES(node, q->graph) {
    if (!nnk_has_float_weights(node) || nnk_notes_of(q, node)->weight_point) continue;
    weights_readers *readers = &of[node->inputs[1]->id];
    if (readers->point) NNK_TRY(keep_weights_exact(q, node, &readers->exact));
  }
  return NNK_OK;
}

static nnk_status make_covariances(nnk_quantizer *q) {
  int64_t columns = 1;
  for (int64_t i = 0; i < q->points.count; i++) {
    if (!q->points.items[i]->is_weights) continue;
    nnk_weight_layout layout = nnk_weight_layout_of(q->points.items[i]->node);
    columns += layout.groups * layout.inputs * layout.taps;
  }
  int64_t most = nnk_clamp(MOST_COVARIANCE_FLOATS / columns, 1, NNK_MOST_BLOCK);
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    if (!point->is_weights || point->bits != 8) continue;
    nnk_weight_layout layout = nnk_weight_layout_of(point->node);
    // Compensation suits one layer's inputs, and ends in its bias.
    if (layout.batched || !point->exact.bias) continue;
    // With fewer patches than columns, a large block would cost much and tell nothing.
    int64_t patches =
        nnk_shape_elements(&point->node->shape) / layout.outputs * q->samples.used.count;
    int64_t block = nnk_covariance_block(&layout, nnk_min(nnk_max(patches / 2, 32), most));
    point->covariance = NNK_NEW(&q->arena, nnk_covariance, 1);
    if (!point->covariance || !nnk_covariance_make(&q->arena, &layout, block, point->covariance)) {
      return nnk_out_of_memory(q->diag);
    }
  }
  return NNK_OK;
}

// Probabilities are too small for 8 bits. Summaries are seen only once a sample, so their ranges
// need the headroom of 16. What state loses, it loses again in every frame.
static bool starts_wide(const nnk_quantizer *q, const nnk_quant_point *point) {
  if (point->is_weights || point->chosen || point->narrow_only || !q->target->has.int16_activations)
    return false;
  bool is_state = nnk_is(point->node, input) && point->node->attrs.type.fed_by;
  return q->options.precision == NNK_QUANT_INT16 || is_state ||
         nnk_notes_of(q, point->node)->summary ||
         (nnk_is(point->node, softmax) && !point->node->attrs.along.logarithm);
}

static void narrow_again(nnk_quant_point *point) {
  if (!point->chosen) point->bits = 8;
}

static void note_reader(const nnk_quantizer *q, const nnk_node *reader) {
  bool computes_places =
      (nnk_notes_of(q, reader)->exact & NNK_PLACE) && nnk_computes_places(reader);
  bool multiplies = nnk_is_layer(reader) || nnk_is(reader, conv_transpose);
  bool filters = nnk_is(reader, pool) || nnk_is(reader, reduce) || nnk_is(reader, resample);
  for (int i = 0; i < reader->input_count; i++) {
    nnk_quant_point *point = nnk_notes_of(q, reader->inputs[i])->point;
    if (!point) continue;
    point->narrow_only |= q->arithmetic && !q->arithmetic->takes_wide(reader, i);
    point->read_as_integers |= multiplies || filters;
    point->read_by_weights |= nnk_has_float_weights(reader);
    point->read_by_network |= multiplies && !computes_places;
    point->read_for_counts |= multiplies && (nnk_notes_of(q, reader)->exact & NNK_WHOLE);
    point->macs += multiplies ? (double)nnk_node_macs(reader) : 0;
  }
}

static void choose_first_bits(nnk_quantizer *q) {
  for (int64_t i = 0; i < q->points.count; i++) {
    if (starts_wide(q, q->points.items[i])) q->points.items[i]->bits = 16;
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_quant_point *operands[2] = {0};
    if (nnk_is_layer(node)) nnk_operand_points(q, node, operands);
    nnk_quant_point *x = operands[0], *w = operands[1];
    if (!x || !w) continue;
    bool costly = (double)nnk_node_macs(node) > 4096 + q->work / 4000;
    if (costly && q->options.precision != NNK_QUANT_INT16 && nnk_notes_of(q, x->node)->summary) {
      narrow_again(x);
    }
    if (!nnk_target_multiplies(q->target, x->bits, w->bits)) narrow_again(w);
    if (!nnk_target_multiplies(q->target, x->bits, w->bits)) narrow_again(x);
  }
}

nnk_status nnk_make_points(nnk_quantizer *q) {
  NNK_TRY(make_activation_points(q));
  NNK_FOR_NODES(node, q->graph) note_reader(q, node);
  NNK_TRY(nnk_protect_points(q));
  NNK_TRY(make_weight_points(q));
  choose_first_bits(q);
  bool compensated = nnk_has_samples(q) && q->options.rounding == NNK_ROUNDING_COMPENSATED;
  return compensated ? make_covariances(q) : NNK_OK;
}

static nnk_status apply_weights(nnk_quantizer *q, nnk_quant_point *point, nnk_node *layer) {
  nnk_weights *weights = point->bits == 8 ? &point->narrow_weights : &point->wide_weights;
  if (point->bits == 32) weights = &point->exact;
  if (!weights->values) {
    bool narrow = point->bits == 8;
    int bits = narrow && q->arithmetic ? NNK_SPANNING_BITS : point->bits;
    const nnk_quant_point *input = nnk_notes_of(q, layer->inputs[0])->point;
    double scale = input ? input->narrow.scale : 1;
    NNK_TRY(nnk_round_weights(point->node, &point->exact, bits, scale,
                              narrow ? point->covariance : NULL, &q->graph->arena, weights,
                              q->diag));
  }
  layer->inputs[1]->data = weights->values;
  layer->inputs[1]->weights = weights->grid;
  if (weights->bias) layer->inputs[2]->data = weights->bias;
  return NNK_OK;
}

nnk_status nnk_apply_points(nnk_quantizer *q, nnk_graph *graph) {
  NNK_FOR_NODES(node, graph) {
    const nnk_notes *notes = nnk_notes_of(q, node);
    if (notes->rounded && notes->point->bits != 32) {
      node->grid = notes->point->bits == 8 ? notes->point->narrow : notes->point->wide;
    }
    nnk_apply_remedies(q, node);
    const nnk_quant_point *x = notes->weight_point ? nnk_notes_of(q, node->inputs[0])->point : NULL;
    if (x && x->bits == 24) node->hints |= NNK_HINT_TWO_PARTS;
    if (notes->weight_point) NNK_TRY(apply_weights(q, notes->weight_point, node));
  }
  return NNK_OK;
}
