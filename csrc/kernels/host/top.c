// The positions of the k best values along an axis. The result itself serves as the heap.
#include "kernels/host/kinds.h"
#include "kernels/rows/rows.h"

typedef struct line {
  const nnk_dense *x;
  int64_t start, stride;  // of the values in x; the heap has the same stride
  int64_t *heap;          // positions, the worst at the root
  bool largest, last;
} line;

static int64_t key_at(const line *l, int64_t position) {
  int64_t at = l->start + position * l->stride;
  if (l->x->dtype == NNK_F32) return nnk_host_float_key((const float *)l->x->data + at);
  int64_t value = nnk_get_integer(l->x->data, l->x->dtype, at);
  return l->x->dtype == NNK_U64 ? value ^ INT64_MIN : value;
}

static bool better(const line *l, int64_t i, int64_t j) {
  int64_t a = key_at(l, i), b = key_at(l, j);
  return a != b ? (a > b) == l->largest : (i > j) == l->last;
}

// Puts `position` into the heap of `count` entries, at or below `slot`.
static void sift_down(const line *l, int64_t slot, int64_t position, int64_t count) {
  for (int64_t child = 2 * slot + 1; child < count; slot = child, child = 2 * slot + 1) {
    if (child + 1 < count &&
        better(l, l->heap[child * l->stride], l->heap[(child + 1) * l->stride]))
      child++;
    if (!better(l, position, l->heap[child * l->stride])) break;
    l->heap[slot * l->stride] = l->heap[child * l->stride];
  }
  l->heap[slot * l->stride] = position;
}

static void select_best(const line *l, int64_t size, int64_t k) {
  for (int64_t i = k - 1; i >= 0; i--) sift_down(l, i, i, k);
  for (int64_t i = k; i < size; i++)
    if (better(l, i, l->heap[0])) sift_down(l, 0, i, k);
  for (int64_t count = k - 1; count > 0; count--) {
    int64_t worst = l->heap[0];
    sift_down(l, 0, l->heap[count * l->stride], count);
    l->heap[count * l->stride] = worst;
  }
}

// Lines that do not lie side by side, a vector's worth at a time, are first copied so that they do.
static void rank_copies(const nnk_row_kernels *kernels, nnk_ranking *ranking, const float *x,
                        nnk_around dims, int64_t width) {
  enum { PLACES = 64 };
  float copies[PLACES * NNK_MAX_LANES];
  ptrdiff_t bytes = 4 * (ptrdiff_t)kernels->lanes;
  if (width < kernels->lanes) memset(copies, 0, sizeof copies);
  for (nnk_span places = {0, 0}; places.end < dims.size;) {
    places = (nnk_span){places.end, nnk_min(places.end + PLACES, dims.size)};
    const float *from = x + places.begin * dims.inner;
    if (dims.inner == 1)
      kernels->transpose(copies, bytes, from, 4 * dims.size, width, nnk_length(places), 4);
    else
      kernels->move(copies, bytes, from, 4 * dims.inner, nnk_length(places), 4 * width);
    kernels->rank(ranking, copies, kernels->lanes, places);
  }
}

// The best float of each line, with a line in each lane.
static void find_best_floats(const nnk_host_args *args, nnk_around dims, const line *order) {
  const nnk_row_kernels *kernels = nnk_rows_for(args->isa);
  for (int64_t first = args->part.begin, width = 0; first < args->part.end; first += width) {
    int64_t outer = first / dims.inner, inner = first % dims.inner;
    width = nnk_min(args->part.end - first, kernels->lanes);
    if (dims.inner > 1) width = nnk_min(width, dims.inner - inner);
    const float *x = (const float *)order->x->data + outer * dims.size * dims.inner + inner;
    nnk_ranking ranking = {order->largest, order->last,
                           args->parameters[4] ? INT32_MIN : INT32_MAX};
    for (int i = 0; i < NNK_MAX_LANES; i++) ranking.keys[i] = INT32_MIN;
    if (width == kernels->lanes && (dims.inner > 1 || width == 1))
      kernels->rank(&ranking, x, dims.inner, (nnk_span){0, dims.size});
    else
      rank_copies(kernels, &ranking, x, dims, width);
    for (int64_t i = 0; i < width; i++) ((int64_t *)args->out->data)[first + i] = ranking.places[i];
  }
}

static bool top_valid(const nnk_host_args *args) {
  const nnk_dense *x = args->inputs, *out = args->out;
  int64_t axis = args->parameters[0], k = args->parameters[1];
  return nnk_host_has_axis(x, axis) && (x->dtype == NNK_F32 || !nnk_dtype_is_float(x->dtype)) &&
         out->dtype == NNK_I64 && nnk_host_same_shape(x, out, axis) && out->shape[axis] == k &&
         k <= x->shape[axis];
}

static nnk_status run_top(const nnk_host_args *args) {
  const nnk_dense *x = args->inputs;
  nnk_around dims = nnk_around_axis(x, args->parameters[0]);
  int64_t k = args->parameters[1];
  line l = {x, .stride = dims.inner, .largest = args->parameters[2], .last = args->parameters[3]};
  if (k == 1 && x->dtype == NNK_F32) {
    find_best_floats(args, dims, &l);
    return NNK_OK;
  }
  nnk_span lines = k == 1 ? args->part : (nnk_span){0, dims.outer * dims.inner};
  for (int64_t i = lines.begin; i < lines.end; i++) {
    int64_t outer = i / dims.inner, inner = i % dims.inner;
    l.start = outer * dims.size * dims.inner + inner;
    l.heap = (int64_t *)args->out->data + outer * k * dims.inner + inner;
    select_best(&l, dims.size, k);
  }
  return NNK_OK;
}

const nnk_host_kernel nnk_host_top_indices = {1, 1, top_valid, run_top};
