// Host calls: the best k against counting, integer edge cases, and calls from a damaged file.
#include "kernels/expr.h"
#include "kernels/host/walk.h"
#include "tiles.h"

// In a heap block of exactly its size.
static void give_values(nnk_dense *x) {
  int64_t count = nnk_dense_elements(x);
  x->data = malloc((size_t)count * nnk_dtype_size(x->dtype) + !count);
  REQUIRE(x->data, "no memory");
  for (int64_t i = 0; i < count; i++) nnk_set_integer(x->data, x->dtype, i, draw(-2, 3));
}

static void top_indices_are_in_rank_order(void) {
  int64_t size = draw(1, 12), k = ONE_OF(1, draw(1, size)), inner = ONE_OF(1, 3, 70);
  int64_t largest = draw(0, 1), last = draw(0, 1);
  nnk_dense x = {NULL, (nnk_dtype)ONE_OF(NNK_F32, NNK_F32, NNK_I8, NNK_U32), 3, {2, size, inner}};
  nnk_dense out = {NULL, NNK_I64, 3, {2, k, inner}};
  give_values(&x);
  give_values(&out);
  nnk_host_call call = {NNK_HOST_TOP_INDICES, {1, k, largest, last}};
  REQUIRE(nnk_host_valid(&call, &x, 1, &out) && !nnk_host_run(&call, &x, 1, &out, NULL), "refused");
  for (int64_t i = 0; i < 2 * k * inner; i++) {
    int64_t start = i / inner / k * size * inner + i % inner, chosen = ((int64_t *)out.data)[i],
            ahead = 0;
    double value = nnk_get_real(x.data, x.dtype, start + chosen * inner);
    for (int64_t j = 0; j < size; j++) {
      double other = nnk_get_real(x.data, x.dtype, start + j * inner);
      ahead += other == value ? (last ? j > chosen : j < chosen) : (other > value) == largest;
    }
    REQUIRE(ahead == i / inner % k, "%lld values come before result %lld", (long long)ahead,
            (long long)i);
  }
  free(x.data);
  free(out.data);
}

// On every instruction set and in two parts, against the first of the best two.
static void best_floats_are_found_in_parts(void) {
  int64_t size = ONE_OF(2, 21, 64, 65, 150), inner = ONE_OF(1, 1, 3, 16, 37), outer = draw(1, 20);
  nnk_dense x = {NULL, NNK_F32, 3, {outer, size, inner}},
            two = {NULL, NNK_I64, 3, {outer, 2, inner}};
  nnk_dense one = {NULL, NNK_I64, 3, {outer, 1, inner}};
  give_values(&x);
  give_values(&two);
  static const float ODD[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0F, 1e-42F};
  for (int64_t i = 0, one_in = ONE_OF(1, 9, 200); i < nnk_dense_elements(&x); i += draw(1, one_in))
    ((float *)x.data)[i] = ODD[draw(0, size == 2 ? 1 : 5)];
  nnk_host_call call = {NNK_HOST_TOP_INDICES, {1, 2, draw(0, 1), draw(0, 1)}};
  REQUIRE(!nnk_host_divides(&call) && !nnk_host_run(&call, &x, 1, &two, NULL), "refused");
  call.parameters[1] = 1;
  FOR_EACH_ISA(isa) {
    give_values(&one);
    int64_t cut = draw(0, outer * inner);
    nnk_host_run_part(&call, &x, 1, &one, (nnk_span){cut, outer * inner}, isa, NULL);
    nnk_host_run_part(&call, &x, 1, &one, (nnk_span){0, cut}, isa, NULL);
    for (int64_t i = 0; i < outer * inner; i++)
      REQUIRE(((int64_t *)one.data)[i] == ((int64_t *)two.data)[i / inner * 2 * inner + i % inner],
              "line %lld on %s", (long long)i, nnk_isa_name(isa));
    free(one.data);
  }
  free(x.data);
  free(two.data);
}

static void integer_edges(void) {
  static const struct {
    nnk_expr_op op;
    nnk_dtype dtype;
    int64_t a, b, want;
  } CASES[] = {
      {NNK_X_DIV, NNK_I64, INT64_MIN, -1, INT64_MIN},
      {NNK_X_FMOD, NNK_I64, INT64_MIN, -1, 0},
      {NNK_X_DIV, NNK_I32, -7, 2, -3},
      {NNK_X_FMOD, NNK_I8, -7, 2, -1},
      {NNK_X_DIV, NNK_U64, -1, 2, INT64_MAX},
      {NNK_X_MAX, NNK_U64, -1, 2, -1},
      {NNK_X_POW, NNK_I64, 3, 39, 4052555153018976267},
      {NNK_X_POW, NNK_I32, -1, -3, -1},
      {NNK_X_POW, NNK_I32, 2, -1, 0},
      {NNK_X_ADD, NNK_U8, 200, 100, 44},
  };
  for (size_t i = 0; i < NNK_COUNT(CASES); i++) {
    nnk_dtype dtype = CASES[i].dtype;
    int64_t a = CASES[i].a, b = CASES[i].b, got = 0;
    nnk_host_call call = {NNK_HOST_INTEGER, {CASES[i].op}};
    nnk_dense inputs[] = {{&a, dtype}, {&b, dtype}}, out = {&got, dtype};
    REQUIRE(!nnk_host_run(&call, inputs, 2, &out, NULL) &&
                nnk_get_integer(&got, dtype, 0) == CASES[i].want,
            "case %zu", i);
    b = 0;
    call.parameters[0] = NNK_X_DIV;
    REQUIRE(nnk_host_run(&call, inputs, 2, &out, NULL) == NNK_BAD_INPUT, "division by zero");
  }
}

// The result and the operands of calls whose tensors are all unlike.
static const nnk_dense SUPPRESSING[] = {{NULL, NNK_I64, 2, {4, 3}},
                                        {NULL, NNK_F32, 3, {1, 3, 4}},
                                        {NULL, NNK_F32, 3, {1, 2, 3}},
                                        {NULL, NNK_F32},
                                        {NULL, NNK_F32}};
static const nnk_dense SAMPLING[] = {{NULL, NNK_F32, 4, {2, 2, 2, 2}},
                                     {NULL, NNK_F32, 4, {2, 2, 2, 2}},
                                     {NULL, NNK_F32, 3, {2, 2, 2}},
                                     {NULL, NNK_F32, 3, {2, 2, 2}},
                                     {0}};

// Tensors that are nearly alike, so that many calls are valid and the rest only just not.
static bool run_if_valid(nnk_host_kind kind) {
  nnk_dense base = {NULL, (nnk_dtype)ONE_OF(NNK_I32, NNK_I64, draw(0, 16)), (int)draw(0, 3)},
            tensors[1 + NNK_HOST_MAX_INPUTS];
  for (int axis = 0; axis < 3; axis++) base.shape[axis] = ONE_OF(2, 2, draw(0, 3));
  const nnk_dense *own = kind == NNK_HOST_SUPPRESS ? SUPPRESSING
                         : kind == NNK_HOST_SAMPLE ? SAMPLING
                                                   : NULL;
  for (size_t i = 0; i < NNK_COUNT(tensors); i++) {
    tensors[i] = own ? own[i] : base;
    if (!draw(0, 2)) tensors[i].shape[draw(0, 2)] = draw(-1, 3);
    if (!draw(0, 6)) tensors[i].rank = (int)draw(-1, 3);
    if (!draw(0, 4)) tensors[i].dtype = (nnk_dtype)ONE_OF(NNK_I64, draw(0, 16));
  }
  nnk_host_call call = {kind};
  for (int i = 0; i < 4; i++)
    call.parameters[i] = ONE_OF(0, 1, 2, draw(-1, 20), INT64_MIN, INT64_MAX);
  int count = (int)draw(1, NNK_HOST_MAX_INPUTS);
  if (!nnk_host_valid(&call, tensors + 1, count, tensors)) return false;
  for (int i = 0; i <= count; i++) give_values(&tensors[i]);
  nnk_status status = nnk_host_run(&call, tensors + 1, count, tensors, NULL);
  REQUIRE(status == NNK_OK || status == NNK_BAD_INPUT, "status %d", status);
  for (int i = 0; i <= count; i++) free(tensors[i].data);
  return true;
}

int main(void) {
  for (int round = 0; round < 500; round++) top_indices_are_in_rank_order();
  for (int round = 0; round < 200; round++) best_floats_are_found_in_parts();
  integer_edges();
  for (int kind = 0; kind <= NNK_HOST_KIND_COUNT; kind++) {
    int ran = 0;
    for (int round = 0; round < 40000; round++) ran += run_if_valid((nnk_host_kind)kind);
    REQUIRE(kind < NNK_HOST_KIND_COUNT ? ran > 10 : !ran, "kind %d ran %d times", kind, ran);
  }
  return 0;
}
