// Sorting roundings into sites, giving each its first precision, and marking a graph from them.
#include "quant/quantizer.h"

enum { MOST_COVARIANCE_FLOATS = 1 << 26 };

bool nnk_target_multiplies(const nnk_target *target, int x_bits, int w_bits) {
  const nnk_figures *has = &target->has;
  return (x_bits != 16 || has->int16_activations) && (w_bits != 16 || has->int16_weights) &&
         (x_bits != 16 || w_bits != 16 || has->int16_both);
}

void nnk_operand_sites(const nnk_quantizer *q, const nnk_node *layer, nnk_site *sites[2]) {
  sites[0] = nnk_notes_of(q, layer->inputs[0])->site;
  sites[1] = nnk_has_weights(layer) ? nnk_notes_of(q, layer)->weight_site
                                    : nnk_notes_of(q, layer->inputs[1])->site;
}

static nnk_site *add_site(nnk_quantizer *q, nnk_node *node, int chosen_bits) {
  nnk_site *site = NNK_NEW(&q->arena, nnk_site, 1);
  if (!site || !NNK_PUSH(&q->arena, &q->sites, site)) return NULL;
  *site = (nnk_site){.node = node, .bits = chosen_bits ? chosen_bits : 8, .fixed = chosen_bits};
  site->index = q->sites.count - 1;
  return site;
}

static bool chooses_grid(const nnk_notes *notes) {
  return notes->choice.bits || nnk_choice_has_range(&notes->choice);
}

// A part on its concat's grid is written straight into it. That is given up where the part's other
// readers would lose too much by it. The concat's range must cover all of the part.
static void share_with_parts(nnk_quantizer *q, const nnk_node *concat) {
  nnk_site *site = nnk_notes_of(q, concat)->site;
  for (int i = 0; i < concat->input_count; i++) {
    nnk_node *part = concat->inputs[i];
    bool read_elsewhere = part->uses > 1;
    while (!nnk_notes_of(q, part)->rounded &&
           (nnk_is(part, reshape) || nnk_is(part, transpose) || nnk_is(part, resample))) {
      part = part->inputs[0];
      read_elsewhere |= part->uses > 1;
    }
    nnk_notes *notes = nnk_notes_of(q, part);
    if (!notes->rounded || notes->site || chooses_grid(notes)) continue;
    if (nnk_is(part, input) || nnk_is(part, softmax)) continue;
    if (read_elsewhere &&
        3 * nnk_width(nnk_node_range(q, part, (nnk_coverage){q->reach})) < nnk_width(site->seen))
      continue;
    notes->site = site;
  }
}

static nnk_status make_activation_sites(nnk_quantizer *q) {
  for (nnk_node *node = q->graph->last; node; node = node->previous) {
    nnk_notes *notes = nnk_notes_of(q, node);
    if (!notes->rounded) continue;
    if (!notes->site) {
      notes->site = add_site(q, node, notes->choice.bits);
      if (!notes->site) return nnk_out_of_memory(q->diag);
      notes->site->seen = nnk_node_range(q, node, (nnk_coverage){q->reach});
      notes->site->unseen = nnk_node_range(q, node, (nnk_coverage){q->reach, .unseen = true});
    }
    if (nnk_is(node, concat)) share_with_parts(q, node);
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_notes *notes = nnk_notes_of(q, node);
    if (notes->rounded || !nnk_moves_values(node) || nnk_is(node, concat)) continue;
    notes->site = nnk_notes_of(q, node->inputs[0])->site;
  }
  return NNK_OK;
}

static nnk_status make_weight_sites(nnk_quantizer *q) {
  NNK_FOR_NODES(node, q->graph) {
    if (!nnk_is_layer(node) || node->keep_float || !nnk_has_weights(node)) continue;
    const nnk_site *x = nnk_notes_of(q, node->inputs[0])->site;
    if (!x || x->bits == 32) continue;
    nnk_notes *notes = nnk_notes_of(q, node);
    notes->weight_site = add_site(q, node, notes->choice.weight_bits);
    if (!notes->weight_site) return nnk_out_of_memory(q->diag);
    notes->weight_site->is_weights = true;
    notes->weight_site->exact.values = node->inputs[1]->data;
    notes->weight_site->exact.bias = node->input_count > 2 ? node->inputs[2]->data : NULL;
  }
  return NNK_OK;
}

static nnk_status make_covariances(nnk_quantizer *q) {
  int64_t columns = 1;
  for (int64_t i = 0; i < q->sites.count; i++) {
    if (!q->sites.items[i]->is_weights) continue;
    nnk_weight_layout layout = nnk_weight_layout_of(q->sites.items[i]->node);
    columns += layout.groups * layout.inputs * layout.taps;
  }
  int64_t most = nnk_clamp(MOST_COVARIANCE_FLOATS / columns, 1, NNK_MOST_BLOCK);
  for (int64_t i = 0; i < q->sites.count; i++) {
    nnk_site *site = q->sites.items[i];
    if (!site->is_weights || site->bits != 8) continue;
    nnk_weight_layout layout = nnk_weight_layout_of(site->node);
    if (layout.batched) continue;
    // With fewer patches than columns, a large block would cost much and tell nothing.
    int64_t patches = nnk_shape_elements(&site->node->shape) / layout.outputs * q->samples.count;
    int64_t block = nnk_covariance_block(&layout, nnk_min(nnk_max(patches / 2, 32), most));
    site->covariance = NNK_NEW(&q->arena, nnk_covariance, 1);
    if (!site->covariance || !nnk_covariance_make(&q->arena, &layout, block, site->covariance)) {
      return nnk_out_of_memory(q->diag);
    }
  }
  return NNK_OK;
}

// Probabilities are too small for 8 bits. Summaries are seen only once a sample, so their ranges
// need the headroom of 16.
static bool starts_wide(const nnk_quantizer *q, const nnk_site *site) {
  if (site->is_weights || site->fixed || !q->target->has.int16_activations) return false;
  return q->options.precision == NNK_QUANT_INT16 || nnk_notes_of(q, site->node)->summary ||
         (nnk_is(site->node, softmax) && !site->node->attrs.along.logarithm);
}

static void narrow_again(nnk_site *site) {
  if (!site->fixed) site->bits = 8;
}

static void choose_first_bits(nnk_quantizer *q) {
  for (int64_t i = 0; i < q->sites.count; i++) {
    if (starts_wide(q, q->sites.items[i])) q->sites.items[i]->bits = 16;
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_site *operands[2] = {0};
    if (nnk_is_layer(node)) nnk_operand_sites(q, node, operands);
    nnk_site *x = operands[0], *w = operands[1];
    if (!x || !w) continue;
    bool costly = (double)nnk_node_macs(node) > 4096 + q->work / 4000;
    if (costly && q->options.precision != NNK_QUANT_INT16 && nnk_notes_of(q, x->node)->summary) {
      narrow_again(x);
    }
    if (!nnk_target_multiplies(q->target, x->bits, w->bits)) narrow_again(w);
    if (!nnk_target_multiplies(q->target, x->bits, w->bits)) narrow_again(x);
  }
  for (int64_t i = 0; i < q->sites.count; i++) {
    q->sites.items[i]->fixed |= q->sites.items[i]->bits != 8;
  }
}

nnk_status nnk_make_sites(nnk_quantizer *q) {
  NNK_TRY(make_activation_sites(q));
  NNK_TRY(make_weight_sites(q));
  choose_first_bits(q);
  bool compensated = q->samples.count > 0 && q->options.rounding == NNK_ROUNDING_COMPENSATED;
  return compensated ? make_covariances(q) : NNK_OK;
}

static nnk_status apply_weights(nnk_quantizer *q, nnk_site *site, nnk_node *layer) {
  nnk_weights *weights = site->bits == 8 ? &site->narrow_weights : &site->wide_weights;
  if (site->bits == 32) weights = &site->exact;
  bool spans = q->spanning && site->bits == 8 && layer == site->node;
  if (!weights->values || spans) {
    double step = nnk_notes_of(q, layer->inputs[0])->site->narrow.scale;
    NNK_TRY(nnk_round_weights(site->node, &site->exact, spans ? NNK_SPANNING_BITS : site->bits,
                              step, site->bits == 8 ? site->covariance : NULL, &q->graph->arena,
                              weights, q->diag));
  }
  layer->inputs[1]->data = weights->values;
  layer->inputs[1]->weights = weights->grid;
  if (weights->bias) layer->inputs[2]->data = weights->bias;
  return NNK_OK;
}

nnk_status nnk_apply_sites(nnk_quantizer *q, nnk_graph *graph) {
  NNK_FOR_NODES(node, graph) {
    const nnk_notes *notes = nnk_notes_of(q, node);
    if (notes->rounded && notes->site->bits != 32) {
      node->grid = notes->site->bits == 8 ? notes->site->narrow : notes->site->wide;
    }
    if (notes->weight_site) NNK_TRY(apply_weights(q, notes->weight_site, node));
  }
  return NNK_OK;
}
