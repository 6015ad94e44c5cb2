// A scheme is a list of choices by name: reading one onto a graph, and writing a graph's.
#include <math.h>
#include <string.h>

#include "passes/match.h"
#include "quant/names.h"
#include "quant/quantizer.h"

// Where a choice's name was found.
typedef struct match {
  const nnk_tensor_choice *choice;
  nnk_remedy_choice remedy;
  nnk_node *tensor;
  nnk_node *last, *layer;  // among the nodes that came from an ONNX node of that name
} match;

// Frame conversions are left out, so that a scheme names the same tensors with them and without.
static bool is_listed(const nnk_node *node) { return !nnk_is_known(node) && !node->keep_float; }

// A tensor that the model has no name for goes by its origin and its place among the results.
// `place` counts them, and a rounded frame shares its input's.
static const char *next_label(nnk_arena *arena, const nnk_node *node, int *place) {
  if (nnk_rounds_frame(node)) return nnk_layer_name(node);
  int own = (*place)++;
  return node->name ? node->name : nnk_arena_printf(arena, "%s#%d", nnk_layer_name(node), own);
}

static nnk_status refuse(const nnk_quantizer *q, const nnk_tensor_choice *choice,
                         const char *reason) {
  return nnk_fail_named(q->diag, choice->name, NNK_BAD_INPUT,
                        "the scheme or overrides name '%s', but %s", choice->name, reason);
}

static const char *fault_in(const nnk_tensor_choice *choice) {
  int bits = choice->bits, weight_bits = choice->weight_bits;
  if (bits < 0 || bits > 32 || bits % 8 != 0) return "its bits must be 8, 16, 24 or 32";
  if (weight_bits != 0 && weight_bits != 8 && weight_bits != 16) {
    return "its weight_bits must be 8 or 16";
  }
  if (nnk_choice_has_range(choice) &&
      !(choice->low < choice->high && isfinite(choice->high - choice->low))) {
    return "its range must be finite, with low below high";
  }
  for (size_t c = 0; choice->gains && c < choice->gain_count; c++) {
    if (!(choice->gains[c] >= 1e-9F && choice->gains[c] <= 1e9F)) {
      return "its gains must be from 1e-9 to 1e9";
    }
  }
  return NULL;
}

static nnk_status find_matches(nnk_quantizer *q, const nnk_name_index *matches) {
  int place = 0;
  NNK_FOR_NODES(node, q->graph) {
    if (!is_listed(node)) continue;
    const char *name = next_label(&q->arena, node, &place);
    if (!name) return nnk_out_of_memory(q->diag);
    match *found = nnk_name_index_find(matches, name);
    if (found) found->tensor = node;
    for (int i = 0; i < node->origin.count; i++) {
      found = nnk_name_index_find(matches, node->origin.sources[i]->name);
      if (found) found->last = node;
      if (found && nnk_is_layer(node)) found->layer = node;
    }
  }
  return NNK_OK;
}

// The node whose grid `node` lies on, or the first that rounds what it has computed; or NULL.
static nnk_node *rounding_of(const nnk_quantizer *q, nnk_node *node) {
  nnk_node *found = node;
  while (!nnk_notes_of(q, found)->rounded && nnk_moves_values(found)) found = found->inputs[0];
  if (nnk_notes_of(q, found)->rounded) return found;
  while (node && !nnk_notes_of(q, node)->rounded) {
    const nnk_node *before = node;
    node = nnk_notes_of(q, node)->reader;
    if (node && (before->uses > 1 || !nnk_is(node, map))) return NULL;
  }
  return node;
}

// The layer that makes `node`, perhaps through its epilogue and views; or NULL.
static nnk_node *layer_of(const nnk_quantizer *q, nnk_node *node) {
  while (nnk_moves_values(node) && node->input_count == 1) node = node->inputs[0];
  for (int i = 0; nnk_is(node, map) && i < node->input_count; i++) {
    nnk_node *x = node->inputs[i];
    if (nnk_is_layer(x) && !nnk_notes_of(q, x)->rounded) return x;
  }
  return nnk_is_layer(node) ? node : NULL;
}

// Later choices win, key by key; but new gains leave no meaning to an earlier range.
static void merge(nnk_tensor_choice *kept, const nnk_tensor_choice *choice) {
  if (choice->bits) kept->bits = choice->bits;
  if (choice->gains || nnk_choice_has_range(choice)) {
    kept->low = choice->low;
    kept->high = choice->high;
  }
  if (choice->gains) {
    kept->name = choice->name;
    kept->gains = choice->gains;
    kept->gain_count = choice->gain_count;
  }
}

// A scheme has a line for a layer's own result, and a later one for that of its epilogue. Whoever
// edits the first would see nothing happen.
static void warn_if_replaced(const nnk_quantizer *q, const nnk_tensor_choice *earlier,
                             const nnk_tensor_choice *later) {
  if (!earlier || strcmp(earlier->name, later->name) == 0) return;
  if ((earlier->bits && later->bits && earlier->bits != later->bits) ||
      (nnk_choice_has_range(earlier) && nnk_choice_has_range(later))) {
    nnk_log(q->env, NNK_LOG_WARNING,
            "the choice for '%s' is replaced by that for '%s', since the two share one rounding; "
            "change that one instead",
            earlier->name, later->name);
  }
}

static nnk_status attach(nnk_quantizer *q, const match *m) {
  const nnk_tensor_choice *choice = m->choice;
  nnk_node *node = m->tensor ? m->tensor : m->last;
  if (!node) {
    return refuse(q, choice,
                  "the simplified graph has no such tensor or node. It may have been fused into "
                  "the next one: use a name from the graph's scheme, or from compare()");
  }
  if (m->remedy == NNK_REMEDY_ON && q->arithmetic && !nnk_remedy_hints(q, node, UINT32_MAX)) {
    return refuse(q, choice,
                  "that tensor has no remedy: use a name that has one in the graph's scheme");
  }
  if (m->remedy) nnk_notes_of(q, node)->remedy = m->remedy;
  if (choice->weight_bits) {
    nnk_node *layer = m->layer && !m->tensor ? m->layer : layer_of(q, node);
    if (!layer || !nnk_has_weights(layer)) return refuse(q, choice, "that layer has no weights");
    nnk_notes_of(q, layer)->choice.weight_bits = choice->weight_bits;
  }
  const nnk_node *reader = nnk_notes_of(q, node)->reader;
  if (nnk_is(node, input) && reader && reader->keep_float) return NNK_OK;  // a frame, kept exact
  if (choice->bits == 32 && !nnk_notes_of(q, node)->rounded && !nnk_moves_values(node))
    return NNK_OK;
  if (!choice->bits && !nnk_choice_has_range(choice) && !choice->gains) return NNK_OK;
  nnk_node *rounded = rounding_of(q, node);
  if (!rounded)
    return choice->bits == 32 ? NNK_OK : refuse(q, choice, "that tensor is not rounded");
  nnk_notes *notes = nnk_notes_of(q, rounded);
  warn_if_replaced(q, notes->indirect_choice, choice);
  notes->indirect_choice = rounded == node ? NULL : choice;
  merge(&notes->choice, choice);
  return NNK_OK;
}

static nnk_status attach_all(nnk_quantizer *q) {
  size_t count = q->options.choice_count;
  if (count == 0) return NNK_OK;
  match *matches = NNK_NEW(&q->arena, match, count);
  nnk_name_index names = {0};
  for (size_t i = 0; i < count; i++) {
    const nnk_tensor_choice *choice = &q->options.choices[i];
    if (!choice->name) return nnk_fail(q->diag, NNK_BAD_INPUT, "choice %zu has no name", i);
    if (fault_in(choice)) return refuse(q, choice, fault_in(choice));
    if (!matches || !NNK_PUSH(&q->arena, &names, (nnk_named){choice->name, &matches[i]})) {
      return nnk_out_of_memory(q->diag);
    }
  }
  nnk_name_index_sort(&names);
  NNK_TRY(find_matches(q, &names));
  for (size_t i = 0; i < count; i++) {
    match m =
        *(match *)nnk_name_index_find(&names, q->options.choices[i].name);  // a name may repeat
    m.choice = &q->options.choices[i];
    m.remedy = q->options.remedies ? q->options.remedies[i] : NNK_REMEDY_AUTO;
    if ((unsigned)m.remedy > NNK_REMEDY_ON)
      return refuse(q, m.choice, "its remedy must be an nnk_remedy_choice");
    NNK_TRY(attach(q, &m));
  }
  return NNK_OK;
}

// A grid that the model came with is a choice that wins over the caller's.
static void keep_given_grid(const nnk_quantizer *q, const nnk_node *node) {
  nnk_notes *notes = nnk_notes_of(q, node);
  if (notes->given.dtype == NNK_NO_DTYPE) return;
  int bits = nnk_grid_bits(notes->given);
  if (notes->choice.bits && notes->choice.bits != bits) {
    nnk_log(q->env, NNK_LOG_WARNING, "'%s' is quantized already, and keeps its %d bits",
            nnk_layer_name(node), bits);
  }
  nnk_range range = nnk_grid_range(notes->given);
  notes->choice = (nnk_tensor_choice){
      .bits = bits, .weight_bits = notes->choice.weight_bits, .low = range.low, .high = range.high};
}

nnk_status nnk_read_choices(nnk_quantizer *q) {
  NNK_TRY(attach_all(q));
  NNK_FOR_NODES(node, q->graph) keep_given_grid(q, node);
  return NNK_OK;
}

nnk_status nnk_check_chosen_gains(const nnk_quantizer *q) {
  NNK_FOR_NODES(node, q->graph) {
    const nnk_tensor_choice *choice = &nnk_notes_of(q, node)->choice;
    int axis = nnk_notes_of(q, node)->axis;
    if (!choice->gains) continue;
    if (axis >= 0 && (int64_t)choice->gain_count != node->shape.dims[axis]) {
      return refuse(q, choice, "it needs one gain for each of its channels");
    }
    for (size_t c = 0; c < choice->gain_count; c++) {
      if (choice->gains[c] == (node->gains ? node->gains[c] : 1)) continue;
      return refuse(q, choice,
                    "it cannot have those gains: its neighbours cannot absorb them, or they differ "
                    "from those of the tensors that it is made of");
    }
  }
  return NNK_OK;
}

static const bool *find_two_parts(const nnk_graph *graph, nnk_arena *arena) {
  bool *found = NNK_NEW(arena, bool, graph->id_count);
  for (const nnk_node *node = graph->last; found && node; node = node->previous) {
    bool passes = found[node->id] && !nnk_has_grid(node);
    if (passes || (node->hints & NNK_HINT_TWO_PARTS)) found[node->inputs[0]->id] = true;
    found[node->id] &= !passes;
  }
  return found;
}

// The layers whose weights only carry the gains of their epilogues.
static const bool *find_carriers(const nnk_graph *graph, nnk_arena *arena) {
  bool *found = NNK_NEW(arena, bool, graph->id_count);
  for (const nnk_node *node = graph->first; found && node; node = node->next) {
    for (int i = 0; nnk_is(node, map) && node->gains && i < node->input_count; i++) {
      const nnk_node *x = node->inputs[i];
      if (!x->gains || nnk_has_grid(x) || x->uses > 1 || !nnk_is_layer(x)) continue;
      size_t bytes = (size_t)x->shape.dims[x->gain_axis] * sizeof(float);
      found[x->id] = x->shape.dims[x->gain_axis] == node->shape.dims[node->gain_axis] &&
                     memcmp(x->gains, node->gains, bytes) == 0;
    }
  }
  return found;
}

nnk_status nnk_graph_choices(const nnk_graph *graph, nnk_arena *arena, nnk_choices *choices,
                             nnk_diag *diag) {
  const bool *in_two_parts = find_two_parts(graph, arena);
  const bool *carriers = find_carriers(graph, arena);
  if (!in_two_parts || !carriers) return nnk_out_of_memory(diag);
  int place = 0;
  NNK_FOR_NODES(node, graph) {
    if (!is_listed(node)) continue;
    nnk_tensor_choice choice = {next_label(arena, node, &place), nnk_grid_bits(node->grid)};
    if (in_two_parts[node->id]) choice.bits = 24;
    bool only_moves = nnk_moves_values(node) && (!nnk_is(node, concat) || nnk_on_grid(node));
    if (node->dtype != NNK_F32 || (choice.bits == 32 && only_moves)) continue;
    if (choice.bits != 32) {
      nnk_range range = nnk_grid_range(node->grid);
      choice.low = range.low;
      choice.high = range.high;
    }
    if (node->gains && !carriers[node->id]) {
      choice.gains = node->gains;
      choice.gain_count = (size_t)node->shape.dims[node->gain_axis];
    }
    if (nnk_is_layer(node)) choice.weight_bits = nnk_weight_bits(node);
    nnk_made_choice made = {choice};
    if (node->hints & NNK_HINT_REMEDY_OFF) made.remedy = NNK_REMEDY_OFF;
    if (node->hints & NNK_HINT_REMEDY_ON) made.remedy = NNK_REMEDY_ON;
    if (!choice.name || !NNK_PUSH(arena, choices, made)) return nnk_out_of_memory(diag);
  }
  return NNK_OK;
}
