// Symbolic sizes: identities that the normal form must see, and random formulas against numbers.
#include "ir/build.h"
#include "tiles.h"

#define APPLY(op, x, y) nnk_dim_apply(&b, NNK_DIM_##op, x, y)

static nnk_builder start(void) {
  nnk_builder b = {0};
  REQUIRE(nnk_graph_make((nnk_allocator){0}, &b.graph, NULL) == NNK_OK, "no graph");
  return b;
}

static void equal_sizes_have_equal_handles(void) {
  nnk_builder b = start();
  nnk_dim h = nnk_dim_named(&b, "h"), w = nnk_dim_named(&b, "w");
  nnk_dim area = APPLY(MUL, APPLY(SUB, h, 2), APPLY(SUB, w, 2)), half = APPLY(FLOOR_DIV, h, 2);
  const nnk_dim pairs[][2] = {
      {nnk_dim_named(&b, "h"), h},
      {APPLY(MUL, h, w), APPLY(MUL, w, h)},
      {APPLY(FLOOR_DIV, APPLY(MUL, 4, h), 4), h},
      {APPLY(SUB, APPLY(ADD, h, 2), 2), h},
      {APPLY(SUB, h, h), 0},
      {APPLY(FLOOR_DIV, APPLY(MUL, area, 12), area), 12},
      {APPLY(FLOOR_DIV, APPLY(MUL, APPLY(MUL, h, w), 6), APPLY(MUL, w, 12)), half},
      {APPLY(FLOOR_DIV, half, 2), APPLY(FLOOR_DIV, h, 4)},
      {APPLY(ADD, APPLY(FLOOR_DIV, APPLY(SUB, h, 2), 2), 1), half},
      {APPLY(MIN, h, INT64_MAX), h},
      {APPLY(MAX, h, APPLY(SUB, h, 1)), h},
      {APPLY(MAX, APPLY(MAX, h, w), h), APPLY(MAX, w, h)},
  };
  for (size_t i = 0; i < NNK_COUNT(pairs); i++)
    REQUIRE(pairs[i][0] == pairs[i][1], "pair %zu: %s is not %s", i,
            nnk_dim_format(&b.graph->symbols, pairs[i][0]).text,
            nnk_dim_format(&b.graph->symbols, pairs[i][1]).text);
  nnk_graph_destroy(b.graph);
}

static int64_t plainly(nnk_dim_op op, int64_t x, int64_t y) {
  switch (op) {
    case NNK_DIM_ADD:
      return x + y;
    case NNK_DIM_SUB:
      return x - y;
    case NNK_DIM_MUL:
      return x * y;
    case NNK_DIM_MIN:
      return x < y ? x : y;
    case NNK_DIM_MAX:
      return x < y ? y : x;
    default:
      return (int64_t)floor((double)x / (double)y);
  }
}

static void random_formulas_bind_to_their_values(void) {
  enum { NAMES = 3, NUMBERS = 3, COUNT = 40 };
  nnk_builder b = start();
  nnk_dim dims[COUNT];
  int64_t values[COUNT];
  for (int i = 0; i < NAMES + NUMBERS; i++) {
    values[i] = i < NAMES ? draw(0, 9) : draw(-6, 6);
    dims[i] = i < NAMES ? nnk_dim_named(&b, (char[]){(char)('a' + i), 0}) : values[i];
  }
  nnk_add_input(&b, "x", NNK_F32, &(nnk_shape){NAMES, {dims[0], dims[1], dims[2]}});
  for (int i = NAMES + NUMBERS; i < COUNT;) {
    nnk_dim_op op = (nnk_dim_op)ONE_OF(NNK_DIM_ADD, NNK_DIM_MUL, draw(NNK_DIM_ADD, NNK_DIM_MAX));
    int64_t x = draw(0, i - 1), y = draw(0, i - 1);
    if (op == NNK_DIM_FLOOR_DIV && !values[y]) continue;
    values[i] = plainly(op, values[x], values[y]);
    if (llabs(values[i]) > 10000) continue;
    dims[i] = nnk_dim_apply(&b, op, dims[x], dims[y]);
    nnk_interval range = nnk_dim_range(b.graph, dims[i]);
    REQUIRE(range.least <= values[i] && values[i] <= range.most, "a size is outside its range");
    i++;
  }
  nnk_node *sizes = nnk_dims(&b, dims, COUNT);
  nnk_shape given = {NAMES, {values[0], values[1], values[2]}};
  REQUIRE(sizes && nnk_graph_bind(b.graph, &given, NULL) == NNK_OK, "binding failed");
  for (int i = 0; i < COUNT; i++)
    REQUIRE(nnk_integer_at(sizes, i) == values[i], "%s is %lld, not %lld",
            nnk_dim_format(&b.graph->symbols, dims[i]).text, (long long)nnk_integer_at(sizes, i),
            (long long)values[i]);
  nnk_graph_destroy(b.graph);
}

int main(void) {
  equal_sizes_have_equal_handles();
  for (int round = 0; round < 3000; round++) random_formulas_bind_to_their_values();
  return 0;
}
