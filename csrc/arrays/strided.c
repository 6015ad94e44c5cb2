// The axes are put in the result's order and merged. The two innermost are then covered in tiles,
// where the second is the one along which a transposed operand is contiguous, if there is one.
#include <stdlib.h>

#include "arrays/loops.h"
#include "base/arena.h"
#include "kernels/rows/rows.h"

enum { OUT = NNK_STRIDED_OUT, A = NNK_STRIDED_A, B = NNK_STRIDED_B, VIEWS = NNK_STRIDED_VIEWS };

// benchmarks/ops.py measures these choices.
enum {
  CACHE_LINE = 64,
  SHORT_ROW = 8,         // elements; a shorter row costs more to start than to compute
  TILE_ROW = 4096,       // elements; a whole converted tile, which stays in the L1 cache
  TRANSPOSED_RUN = 256,  // bytes that a tile takes from each of a transposed operand's own rows
  ROWS_AT_ONCE = 16,     // of those rows, read together
  STREAMED_RESULT = 8 << 20,  // bytes, at least
  STREAMED_ROW = 1024,        // bytes, at least
};

// ---- Planning

static void swap_axes(nnk_strided *w, int i, int j) {
  int64_t size = w->shape[i];
  w->shape[i] = w->shape[j];
  w->shape[j] = size;
  for (nnk_strided_view *view = w->views; view < w->views + VIEWS; view++) {
    ptrdiff_t stride = view->strides[i];
    view->strides[i] = view->strides[j];
    view->strides[j] = stride;
  }
}

static void move_axis_in(nnk_strided *w, int from, int to) {
  for (; from > to; from--) swap_axes(w, from, from - 1);
}

static bool continues(const nnk_strided *w, int inner, int outer) {
  for (const nnk_strided_view *view = w->views; view < w->views + VIEWS; view++)
    if (view->strides[outer] != view->strides[inner] * w->shape[inner]) return false;
  return true;
}

static void simplify(nnk_strided *w) {
  const ptrdiff_t *out = w->views[OUT].strides;
  for (int axis = 0; axis < w->rank; axis++) {
    for (int v = VIEWS - 1; v >= OUT && out[axis] < 0; v--) {  // the result is written forwards
      w->views[v].data += (w->shape[axis] - 1) * w->views[v].strides[axis];
      w->views[v].strides[axis] *= -1;
    }
    for (int at = axis; at && out[at] <= out[at - 1]; at--) swap_axes(w, at, at - 1);
  }
  int count = 0;
  for (int axis = 0; axis < w->rank; axis++) {
    if (w->shape[axis] == 1) continue;
    if (count && continues(w, count - 1, axis))
      w->shape[count - 1] *= w->shape[axis];
    else
      swap_axes(w, count++, axis);
  }
  for (w->rank = count; w->rank < 2; w->rank++) {
    w->shape[w->rank] = 1;
    for (int v = 0; v < VIEWS; v++) w->views[v].strides[w->rank] = 0;
  }
}

// The axis along which a view's elements are closest together.
static int nearest_axis(const nnk_strided *w, const nnk_strided_view *view) {
  int nearest = 0;
  for (int axis = 1; axis < w->rank; axis++)
    if (view->strides[axis] && llabs(view->strides[axis]) < llabs(view->strides[nearest]))
      nearest = axis;
  return nearest;
}

static void choose_axes(nnk_strided *w) {
  int longer = 0;
  while (longer < w->rank && w->shape[longer] < SHORT_ROW) longer++;
  if (longer < w->rank) move_axis_in(w, longer, 0);
  for (int v = B; v >= A; v--) {
    int nearest = nearest_axis(w, &w->views[v]);
    if (nearest) move_axis_in(w, nearest, 1);
  }
}

static ptrdiff_t size_of(nnk_dtype dtype) { return (ptrdiff_t)nnk_dtype_size(dtype); }

static bool is_transposed(const nnk_strided *w, int v) {
  return v != OUT && nearest_axis(w, &w->views[v]) == 1;
}

// Writing past the cache saves reading what is about to be overwritten. A result that is also an
// operand has just been read, and a fill reads nothing that could push its result out.
static bool is_worth_streaming(const nnk_strided_plan *plan) {
  const nnk_strided *w = &plan->work;
  const nnk_strided_view *out = &w->views[OUT];
  int64_t size = size_of(out->dtype), bytes = size;
  uintptr_t offsets = (uintptr_t)out->data;
  for (int axis = 0; axis < w->rank; axis++) {
    bytes = nnk_saturating_mul(bytes, w->shape[axis]);
    offsets |= (uintptr_t)out->strides[axis];
  }
  return bytes >= STREAMED_RESULT && w->shape[0] * size >= STREAMED_ROW &&
         offsets % (uintptr_t)size == 0 && out->dtype == plan->computed[OUT] &&
         w->op != NNK_STRIDED_COPY && out->data != w->views[A].data &&
         out->data != w->views[B].data;
}

static nnk_strided_access choose_access(const nnk_strided_plan *plan, int v) {
  const nnk_strided_view *view = &plan->work.views[v];
  if (view->strides[0] == size_of(view->dtype))
    return v == OUT && is_worth_streaming(plan) ? NNK_ACCESS_STREAMED : NNK_ACCESS_CONTIGUOUS;
  if (!view->strides[0] && v != OUT) return NNK_ACCESS_BROADCAST;
  bool converted = view->dtype != plan->computed[v];
  return converted || is_transposed(&plan->work, v) ? NNK_ACCESS_PACKED : NNK_ACCESS_STRIDED;
}

// Bytes from one packed row to the next: an odd number of cache lines, so that rows do not compete
// for the same sets.
static ptrdiff_t pitch_of(int64_t columns, ptrdiff_t size) {
  return (nnk_ceil_div(columns * size, CACHE_LINE) | 1) * CACHE_LINE;
}

static void choose_tile(nnk_strided_plan *plan) {
  const nnk_strided *w = &plan->work;
  bool buffered = false, across = false;
  ptrdiff_t size = size_of(plan->computed[A]);
  for (int v = 0; v < VIEWS; v++) {
    plan->access[v] = choose_access(plan, v);
    buffered |= plan->access[v] == NNK_ACCESS_PACKED || w->views[v].dtype != plan->computed[v];
    across |= nearest_axis(w, &w->views[v]) != 0;
  }
  plan->columns = buffered || across ? nnk_min(w->shape[0], TILE_ROW) : w->shape[0];
  plan->rows = w->shape[1];
  if (across)
    plan->rows = nnk_min(plan->rows, TRANSPOSED_RUN / size);
  else if (buffered)
    plan->rows = nnk_min(plan->rows, TILE_ROW / plan->columns);
  // Two buffers for each view.
  size_t bytes = (size_t)(plan->rows * pitch_of(plan->columns, size));
  plan->workspace_bytes = buffered ? bytes * 2 * VIEWS : 0;
}

static bool compares(nnk_strided_op op) {
  return op == NNK_STRIDED_GREATER || op == NNK_STRIDED_GREATER_EQUAL;
}

static bool is_half(nnk_dtype dtype) { return dtype == NNK_F16 || dtype == NNK_BF16; }

static bool is_signed(nnk_dtype dtype) {
  return dtype != NNK_BOOL && !nnk_dtype_is_float(dtype) && !nnk_dtype_is_unsigned(dtype);
}

static bool widens(nnk_dtype from, nnk_dtype to) {
  if (from == to) return true;
  if (!size_of(from) || to == NNK_BOOL || is_half(to)) return false;
  return to == NNK_F64 || (size_of(from) < size_of(to) + (from == NNK_BOOL) &&
                           (to == NNK_F32 || !nnk_dtype_is_float(from)));
}

static bool choose_types(nnk_strided_plan *plan) {
  const nnk_strided *w = &plan->work;
  if (!size_of(w->dtype) || (unsigned)w->op >= NNK_STRIDED_OP_COUNT) return false;
  nnk_dtype dtype = is_half(w->dtype) && w->op != NNK_STRIDED_COPY ? NNK_F32 : w->dtype;
  plan->computed[OUT] = compares(w->op) ? NNK_BOOL : dtype;
  for (int v = A; v <= B; v++) {
    bool keeps_sign = compares(w->op) && dtype == NNK_U64 && is_signed(w->views[v].dtype);
    plan->computed[v] = keeps_sign ? NNK_I64 : dtype;
    if (!widens(w->views[v].dtype, plan->computed[v])) return false;
  }
  return w->views[OUT].dtype == (compares(w->op) ? NNK_BOOL : w->dtype) &&
         nnk_strided_loops_scalar.by_type[dtype][w->op];
}

bool nnk_strided_prepare(const nnk_strided *work, nnk_strided_plan *plan) {
  *plan = (nnk_strided_plan){*work};
  if (!choose_types(plan)) return false;
  for (int axis = 0; axis < work->rank; axis++)
    if (!work->shape[axis]) return true;  // with a tile of no columns
  simplify(&plan->work);
  choose_axes(&plan->work);
  choose_tile(plan);
  return true;
}

// ---- Running

typedef struct runner {
  const nnk_strided_plan *plan;
  const nnk_strided_loops *loops;
  const nnk_row_kernels *moves;
  nnk_strided_loop *loop;
  unsigned char *workspace;
  const void *alpha;
} runner;

static unsigned char *buffer_of(const runner *r, int v, int which) {
  return r->workspace + r->plan->workspace_bytes / 2 / VIEWS * (size_t)(2 * v + which);
}

static void point_at(nnk_strided_tile *t, int v, unsigned char *dense, ptrdiff_t size,
                     int64_t columns) {
  t->data[v] = dense;
  t->stride[v] = t->stride[v] ? size : 0;
  t->row_stride[v] = t->row_stride[v] ? size * columns : 0;
}

// Takes a few of the operand's own rows at a time, so that each cache line is used up while it
// is still there.
static void transpose(const runner *r, const nnk_strided_tile *t, int v, unsigned char *to,
                      ptrdiff_t pitch) {
  ptrdiff_t size = t->row_stride[v], stride = t->stride[v];
  int64_t x = r->loops->transpose
                  ? r->loops->transpose(to, pitch, t->data[v], stride, t->columns, t->rows, size)
                  : 0;
  for (int64_t together = stride > CACHE_LINE ? ROWS_AT_ONCE : t->columns; x < t->columns;
       x += together)
    r->moves->transpose(to + x * size, pitch, t->data[v] + x * stride, stride,
                        nnk_min(together, t->columns - x), t->rows, size);
}

static void pack(const runner *r, nnk_strided_tile *t, int v) {
  ptrdiff_t size = size_of(r->plan->work.views[v].dtype), pitch = pitch_of(t->columns, size);
  unsigned char *to = buffer_of(r, v, 0);
  if (t->row_stride[v] == size)
    transpose(r, t, v, to, pitch);
  else
    for (int64_t row = 0; row < (t->row_stride[v] ? t->rows : 1); row++)
      r->moves->move(to + row * pitch, size, t->data[v] + row * t->row_stride[v], t->stride[v],
                     t->columns, size);
  point_at(t, v, to, size, pitch / size);
}

static void widen(const runner *r, nnk_strided_tile *t, int v, nnk_dtype from, nnk_dtype to,
                  int which) {
  int64_t columns = t->stride[v] ? t->columns : 1, rows = t->row_stride[v] ? t->rows : 1;
  bool joined = t->row_stride[v] == columns * size_of(from);
  unsigned char *wide = buffer_of(r, v, which);
  for (int64_t row = 0; row < (joined ? 1 : rows); row++)
    r->loops->widen_to[to](wide + row * columns * size_of(to), t->data[v] + row * t->row_stride[v],
                           from, joined ? columns * rows : columns);
  point_at(t, v, wide, size_of(to), columns);
}

static void fetch(const runner *r, nnk_strided_tile *t, int v) {
  nnk_dtype from = r->plan->work.views[v].dtype, to = r->plan->computed[v];
  if (r->plan->access[v] == NNK_ACCESS_PACKED) pack(r, t, v);
  if (is_half(from) && to == NNK_F64) {
    widen(r, t, v, from, NNK_F32, 1);
    widen(r, t, v, NNK_F32, to, 0);
  } else if (from != to) {
    widen(r, t, v, from, to, 1);
  }
}

// For a float16 or bfloat16 result.
static void compute_and_narrow(const runner *r, nnk_strided_tile t) {
  unsigned char *out = t.data[OUT];
  ptrdiff_t stride = t.stride[OUT], row_stride = t.row_stride[OUT], size = sizeof(uint16_t);
  point_at(&t, OUT, buffer_of(r, OUT, 0), sizeof(float), t.columns);
  r->loop(&t);
  for (int64_t row = 0; row < t.rows; row++) {
    unsigned char *to = out + row * row_stride,
                  *halves = stride == size ? to : buffer_of(r, OUT, 1);
    r->loops->narrow(halves, r->plan->work.dtype,
                     (const float *)(t.data[OUT] + row * t.row_stride[OUT]), t.columns);
    if (stride != size) r->moves->move(to, stride, halves, size, t.columns, size);
  }
}

static void run_tile(const runner *r, const int64_t *index) {
  const nnk_strided *w = &r->plan->work;
  nnk_strided_tile t = {.columns = nnk_min(r->plan->columns, w->shape[0] - index[0]),
                        .rows = nnk_min(r->plan->rows, w->shape[1] - index[1]),
                        .alpha = r->alpha,
                        .streaming = r->plan->access[OUT] == NNK_ACCESS_STREAMED};
  for (int v = 0; v < VIEWS; v++) {
    t.data[v] = w->views[v].data;
    for (int axis = 0; axis < w->rank; axis++) t.data[v] += index[axis] * w->views[v].strides[axis];
    t.stride[v] = w->views[v].strides[0];
    t.row_stride[v] = w->views[v].strides[1];
    if (v != OUT) fetch(r, &t, v);
  }
  if (w->views[OUT].dtype == r->plan->computed[OUT])
    r->loop(&t);
  else
    compute_and_narrow(r, t);
}

static bool next_tile(const nnk_strided_plan *plan, int64_t *index) {
  for (int axis = 0; axis < plan->work.rank; axis++) {
    index[axis] += axis == 0 ? plan->columns : axis == 1 ? plan->rows : 1;
    if (index[axis] < plan->work.shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

static const nnk_strided_loops *loops_for(nnk_isa isa) {
#if NNK_BUILD_X86
  if (isa != NNK_ISA_SCALAR) return &nnk_strided_loops_avx2;
#endif
  (void)isa;
  return &nnk_strided_loops_scalar;
}

void nnk_strided_run(const nnk_strided_plan *plan, nnk_isa isa, void *workspace) {
  if (!plan->columns) return;
  const nnk_strided *w = &plan->work;
  const nnk_dtype *types = plan->computed;
  uint64_t alpha = 0;
  if (w->op == NNK_STRIDED_ADD_SCALED) nnk_cast_array(&alpha, types[A], w->alpha, w->dtype, 1);
  runner r = {plan, loops_for(isa), nnk_rows_for(isa), NULL, workspace, &alpha};
  r.loop = types[A] == types[B]
               ? r.loops->by_type[types[A]][w->op]
               : r.loops->mixed_sign[types[B] == NNK_I64][w->op == NNK_STRIDED_GREATER_EQUAL];
  int64_t index[NNK_STRIDED_MAX_AXES] = {0};
  do run_tile(&r, index);
  while (next_tile(plan, index));
  r.moves->stream_end();
}
