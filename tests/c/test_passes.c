// What the passes promise about quantized graphs, cancellation and memory.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "passes/match.h"

#define EXPECT(condition)                                                   \
  do {                                                                      \
    if (!(condition)) {                                                     \
      (void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                              \
    }                                                                       \
  } while (0)

typedef struct budget {
  long allowed;  // allocations until one fails; negative for no limit
  long live;
} budget;

static void *allocate(void *user, size_t bytes) {
  budget *memory = user;
  if (memory->allowed-- == 0) return NULL;
  memory->live++;
  return malloc(bytes);
}

static void release(void *user, void *block) {
  ((budget *)user)->live--;
  free(block);
}

static const nnk_format STEPS = {NNK_U8, 128, 0.25F};
static const nnk_window SAME = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};

static nnk_node *ramp(nnk_builder *b, nnk_shape shape) {
  void *room = NULL;
  nnk_node *constant = nnk_constant(b, NNK_F32, &shape, NULL, &room);
  for (int64_t i = 0; constant && i < nnk_shape_elements(&shape); i++) {
    ((float *)room)[i] = (float)((i % 7) + 1);
  }
  return constant;
}

// A quantized transposed convolution, normalisation and softmax, after some float layers.
static nnk_graph *make_graph(budget *memory) {
  static const float scales[] = {1, 0.5F, 0.25F};
  static const nnk_source source = {"node", "Op", "", "", 0}, *const sources = &source;
  nnk_builder b = {.origin = {1, &sources}};
  EXPECT(nnk_graph_make((nnk_allocator){memory, allocate, release}, &b.graph, NULL) == NNK_OK);
  nnk_node *x = nnk_add_input(&b, "x", NNK_F32, &(nnk_shape){4, {1, 2, 5, 5}});
  x = nnk_concat(&b, (nnk_node *[]){x, nnk_unary(&b, NNK_X_TANH, x)}, 2, 1);
  x = nnk_convolve(&b, x, ramp(&b, (nnk_shape){4, {4, 1, 3, 3}}), NULL, &SAME, 4);
  x = nnk_convolve(&b, x, ramp(&b, (nnk_shape){4, {6, 4, 3, 3}}), NULL, &SAME, 1);
  x = nnk_move_axis(&b, nnk_slice_axis(&b, x, 1, 1, 4, 1), 1, 3);
  x = nnk_binary_with(&b, NNK_X_MAX, nnk_binary(&b, NNK_X_MUL, x, ramp(&b, (nnk_shape){1, {4}})),
                      0);
  x = nnk_round_to(&b, nnk_move_axis(&b, x, 3, 1), STEPS);

  nnk_node *w = ramp(&b, (nnk_shape){4, {4, 3, 1, 2}});
  w->weights = (nnk_weight_grid){8, 1, scales};
  nnk_window doubling = {.stride = {2, 2}, .dilation = {1, 1}};
  x = nnk_convolve_transposed(&b, x, w, ramp(&b, (nnk_shape){1, {6}}), &doubling, 2);
  x = nnk_normalize(&b, nnk_round_to(&b, x, STEPS), 2, true, 1e-5);
  x = nnk_round_to(&b, nnk_binary_with(&b, NNK_X_MUL, x, 3), STEPS);
  x = nnk_softmax(&b, x, 3, false);
  nnk_add_output(&b, "y", x);
  EXPECT(b.status == NNK_OK);
  x->name = "y";
  x->grid = STEPS;
  return b.graph;
}

static nnk_status rewrite(nnk_graph *graph, const nnk_pass_options *options) {
  nnk_diag diag;
  NNK_TRY(nnk_simplify(graph, options, &diag));
  return nnk_decompose(graph, options, &diag);
}

// Each phase of a channel has that channel's scale, even one with no taps: its bias depends on it.
static void expect_phase_scales(const nnk_node *conv) {
  const nnk_weight_grid *grid = &conv->inputs[1]->weights;
  EXPECT(grid->bits == 8 && grid->axis == 0 && conv->shape.dims[1] == 24);
  for (int c = 0; c < 24; c++) EXPECT(grid->scales[c] == 1.0F / (float)(1 << (c % 3)));
  EXPECT(nnk_same_grid(conv->grid, STEPS) && nnk_on_grid(conv->inputs[0]));
}

static void test_every_reduction_and_quantized_layer_stays_integer(void) {
  budget memory = {-1};
  nnk_graph *graph = make_graph(&memory);
  EXPECT(rewrite(graph, NULL) == NNK_OK);
  int reductions = 0, integer_layers = 0, maps = 0;
  NNK_FOR_NODES(node, graph) {
    EXPECT(!nnk_is(node, softmax) && !nnk_is(node, normalize) && !nnk_is(node, conv_transpose));
    maps += nnk_is(node, map);
    if (nnk_is(node, conv) && node->attrs.conv.groups == 2 && node->inputs[1]->weights.bits) {
      expect_phase_scales(node);
      integer_layers++;
    }
    if (!nnk_is(node, reduce)) continue;
    nnk_format exponentials = {NNK_I16, -32768, 1.0F / 65535};
    bool is_sum = node->attrs.reduce.kind == NNK_REDUCE_SUM;
    EXPECT(nnk_same_grid(nnk_grid_of(node->inputs[0]), is_sum ? exponentials : STEPS));
    reductions++;
  }
  EXPECT(reductions == 4 && integer_layers == 1);
  EXPECT(maps == 6);  // tanh, two of the normalisation with its scale, and three of the softmax
  const nnk_node *y = graph->outputs.items[0].node;
  EXPECT(y->name && strcmp(y->name, "y") == 0 && nnk_same_grid(y->grid, STEPS));
  nnk_graph_destroy(graph);
}

static void test_any_allocation_may_fail(void) {
  nnk_status status = NNK_NO_MEMORY;
  long allowed = 0;
  for (; status == NNK_NO_MEMORY; allowed++) {
    budget memory = {-1};
    nnk_graph *graph = make_graph(&memory);
    memory.allowed = allowed;
    status = rewrite(graph, NULL);
    EXPECT(status == (memory.allowed < 0 ? NNK_NO_MEMORY : NNK_OK));
    nnk_graph_destroy(graph);
    EXPECT(memory.live == 0);
  }
  EXPECT(allowed > 10);
}

static int stop_at_zero(void *user, const char *task, int64_t done, int64_t total) {
  (void)task;
  EXPECT(done <= total);
  return --*(int *)user < 0;
}

static void test_cancelling_leaves_a_valid_graph(void) {
  for (int calls = 0; calls < 60; calls += 7) {
    budget memory = {-1};
    nnk_graph *graph = make_graph(&memory);
    int left = calls;
    nnk_env env = {sizeof env, &left, .progress = stop_at_zero};
    EXPECT(rewrite(graph, &(nnk_pass_options){.env = &env}) == NNK_CANCELLED);
    EXPECT(nnk_graph_verify(graph, NULL) == NNK_OK);
    nnk_graph_destroy(graph);
  }
}

static nnk_status falsify_shape(nnk_rewriter *rw, nnk_node *node) {
  node->shape.dims[0]++;
  rw->changed = true;
  return NNK_OK;
}

static void test_a_faulty_pass_is_named(void) {
  budget memory = {-1};
  nnk_graph *graph = make_graph(&memory);
  const nnk_pass *faulty = &(nnk_pass){"falsify", "", &nnk_op_softmax, falsify_shape};
  nnk_diag diag;
  EXPECT(nnk_run_passes(graph, &faulty, 1, NULL, NULL, &diag) == NNK_INTERNAL);
  EXPECT(strstr(diag.message, "falsify") != NULL);
  nnk_graph_destroy(graph);
}

int main(void) {
  test_every_reduction_and_quantized_layer_stays_integer();
  test_any_allocation_may_fail();
  test_cancelling_leaves_a_valid_graph();
  test_a_faulty_pass_is_named();
  return 0;
}
