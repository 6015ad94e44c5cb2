// Making nodes. The first failure sticks in the builder: from then on every function returns NULL,
// as it does when given NULL for an operand. So build a whole expression, then check `status` once.
//
// A node whose inputs are all constants or fills comes back folded, within NNK_MAX_FOLDED_BYTES,
// except that an expand or tile stays a node, and a fill stays one value. Arithmetic on `dims`
// folds too. So that a large fill is never written out, a node that would need all its elements
// stays, and so does its float minimum, maximum or mean. A function may return one of its operands
// when there is nothing to do.
#pragma once

#include "ir/op.h"
#include "kernels/sampling.h"

typedef struct nnk_builder {
  nnk_graph *graph;
  nnk_node *before;   // new nodes go before this one; NULL appends
  nnk_origin origin;  // of new nodes, and of failures
  nnk_status status;
  nnk_diag *diag;
} nnk_builder;

// Records a failure at the builder's origin, unless there is one already. Returns NULL.
nnk_node *nnk_refuse(nnk_builder *b, nnk_status status, const char *format, ...) NNK_PRINTF(3, 4);
// Returns `memory`, having recorded a failure if that is NULL.
void *nnk_check_memory(nnk_builder *b, void *memory);

// The general form: copies op, inputs, attrs, expr and data (not what `data` points to) from
// `prototype`, then infers and folds. A prototype with a grid is not folded.
nnk_node *nnk_emit(nnk_builder *b, const nnk_node *prototype);
// A prototype over some operands, any of which may be NULL after a failure. With this and nnk_emit,
// a primitive that only one importer makes needs no function of its own below.
#define NNK_PROTOTYPE(primitive, ...)                \
  ((nnk_node){.op = &nnk_op_##primitive,             \
              .inputs = (nnk_node *[]){__VA_ARGS__}, \
              .input_count = (int)NNK_COUNT(((nnk_node *[]){__VA_ARGS__}))})
// Folds a small expand or tile of constants too, and what was computed from one. Returns `x` if it
// is not constant, or is a fill.
nnk_node *nnk_materialize(nnk_builder *b, nnk_node *x);

nnk_node *nnk_add_input(nnk_builder *b, const char *name, nnk_dtype dtype, const nnk_shape *shape);
void nnk_add_output(nnk_builder *b, const char *name, nnk_node *x);

// Lets `edit` make a new node after each one, for its readers to read instead; NULL leaves them be.
// The graph's outputs stay.
typedef nnk_node *nnk_interposer(void *user, nnk_builder *b, nnk_node *x);
nnk_status nnk_interpose(nnk_graph *graph, nnk_interposer *edit, void *user, nnk_diag *diag);

// ---- Sizes
nnk_dim nnk_dim_named(nnk_builder *b, const char *name);
// One of the first ten elements of an integer graph input, as a size. nnk_graph_bind gives it its
// value once the input has a constant as its `replacement`.
nnk_dim nnk_dim_of_element(nnk_builder *b, const nnk_node *input, int index);
// The element of `input` that a size of this name stands for, or -1.
int nnk_element_named(const nnk_node *input, const char *name);
nnk_dim nnk_dim_apply(nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y);
// The product of dims[begin..end).
nnk_dim nnk_dim_product(nnk_builder *b, const nnk_shape *shape, int begin, int end);

// What `dim` can be, given that every named size is from 0 to NNK_MAX_DIM. Saturates.
nnk_interval nnk_dim_range(const nnk_graph *graph, nnk_dim dim);

// ---- Constants
// Copies `data`. If that is NULL the elements are uninitialised: write them through `*room`.
nnk_node *nnk_constant(nnk_builder *b, nnk_dtype dtype, const nnk_shape *shape, const void *data,
                       void **room);
// A constant, fill or dims over `data`, which must live as long as the graph.
nnk_node *nnk_leaf(nnk_builder *b, const nnk_op *op, nnk_dtype dtype, const nnk_shape *shape,
                   const void *data);
nnk_node *nnk_fill(nnk_builder *b, nnk_dtype dtype, const nnk_shape *shape, double value);
// A fill with exactly the value of `x`, which is known and has one element.
nnk_node *nnk_fill_with(nnk_builder *b, const nnk_node *x, const nnk_shape *shape);
nnk_node *nnk_scalar(nnk_builder *b, nnk_dtype dtype, double value);  // a fill of rank 0
// An int64 vector: a constant, or `dims` if any size is symbolic.
nnk_node *nnk_dims(nnk_builder *b, const nnk_dim *dims, int count);

static inline bool nnk_is_known(const nnk_node *x) {
  return nnk_is(x, constant) || nnk_is(x, fill);
}
// Element `index` of a constant or fill; nnk_integer_at also reads `dims`.
double nnk_real_at(const nnk_node *x, int64_t index);
int64_t nnk_integer_at(const nnk_node *x, int64_t index);

// ---- float64. A constant or fill of at most so many elements can keep its `doubles`.
enum { NNK_MOST_DOUBLES = 1 << 20 };
double nnk_double_at(const nnk_node *x, int64_t index);  // as nnk_real_at, but unrounded
// ONNX's Cast to float64, as a float32 node, and its Cast from that to float32.
nnk_node *nnk_with_doubles(nnk_builder *b, nnk_node *x);
nnk_node *nnk_without_doubles(nnk_builder *b, nnk_node *x);

// ---- Elementwise. Operands broadcast, and the result of a comparison is bool.
// nnk_unary, nnk_binary and nnk_select also take integers, where the operation means something for
// them (division truncates), and then make an `integer` node.
nnk_node *nnk_unary(nnk_builder *b, nnk_expr_op op, nnk_node *x);
nnk_node *nnk_unary_with(nnk_builder *b, nnk_expr_op op, nnk_node *x, float k0, float k1);
nnk_node *nnk_binary(nnk_builder *b, nnk_expr_op op, nnk_node *x, nnk_node *y);
nnk_node *nnk_binary_with(nnk_builder *b, nnk_expr_op op, nnk_node *x, double y);  // y as x's type
nnk_node *nnk_select(nnk_builder *b, nnk_node *condition, nnk_node *x, nnk_node *y);
// `dtype` is NNK_F32 or NNK_BOOL, and is kept in attrs.type.dtype.
nnk_node *nnk_expression(nnk_builder *b, const nnk_expr *expr, nnk_node *const *operands,
                         nnk_dtype dtype);
nnk_node *nnk_cast(nnk_builder *b, nnk_node *x, nnk_dtype dtype);
// A new node with x's values rounded to `grid`: a map with no steps. Never folded.
nnk_node *nnk_round_to(nnk_builder *b, nnk_node *x, nnk_format grid);

nnk_node *nnk_bitwise(nnk_builder *b, nnk_bit_op op, nnk_node *x, nnk_node *y);  // integers

// ---- Movement
nnk_node *nnk_reshape(nnk_builder *b, nnk_node *x, const nnk_shape *shape);
nnk_node *nnk_transpose(nnk_builder *b, nnk_node *x, const int64_t *order);
nnk_node *nnk_move_axis(nnk_builder *b, nnk_node *x, int from, int to);
nnk_node *nnk_slice(nnk_builder *b, nnk_node *x, const nnk_slice_attrs *slice);
nnk_node *nnk_slice_axis(nnk_builder *b, nnk_node *x, int axis, nnk_dim start, nnk_dim size,
                         int64_t step);
// `shape` is the result's, and may have more axes than x.
nnk_node *nnk_expand(nnk_builder *b, nnk_node *x, const nnk_shape *shape);
nnk_node *nnk_repeat(nnk_builder *b, nnk_node *x, const nnk_dim *repeats);  // a tile
nnk_node *nnk_concat(nnk_builder *b, nnk_node *const *parts, int count, int axis);
nnk_node *nnk_pad(nnk_builder *b, nnk_node *x, const nnk_pad_attrs *pad);
// Writes the shape that x and y broadcast to, or refuses and returns false.
bool nnk_broadcast(nnk_builder *b, const nnk_shape *x, const nnk_shape *y, nnk_shape *result);

// ---- Layers. `bias` may be NULL; one that is not constant becomes a map after the layer. The
// kernel's size is taken from the weights. Bounds start infinite.
nnk_node *nnk_convolve(nnk_builder *b, nnk_node *x, nnk_node *w, nnk_node *bias,
                       const nnk_window *window, int64_t groups);
nnk_node *nnk_convolve_transposed(nnk_builder *b, nnk_node *x, nnk_node *w, nnk_node *bias,
                                  const nnk_window *window, int64_t groups);
nnk_node *nnk_matmul(nnk_builder *b, nnk_node *x, nnk_node *y, nnk_node *bias);  // as in NumPy
nnk_node *nnk_pooling(nnk_builder *b, nnk_node *x, const nnk_pool_attrs *pool);
nnk_node *nnk_reduction(nnk_builder *b, nnk_node *x, nnk_reduce_kind kind, int64_t axes,
                        bool keepdims);
nnk_node *nnk_resize(nnk_builder *b, nnk_node *x, const nnk_resample_attrs *resample);
nnk_node *nnk_softmax(nnk_builder *b, nnk_node *x, int axis, bool logarithm);
nnk_node *nnk_normalize(nnk_builder *b, nnk_node *x, int64_t axes, bool centred, double epsilon);

// ---- On the host. Indices are int32 or int64, and may be negative, as in ONNX.
nnk_node *nnk_gather(nnk_builder *b, nnk_node *x, nnk_node *indices, int axis);
nnk_node *nnk_gather_elements(nnk_builder *b, nnk_node *x, nnk_node *indices, int axis);
// ONNX's ScatterElements.
nnk_node *nnk_scatter(nnk_builder *b, nnk_node *x, nnk_node *indices, nnk_node *updates, int axis,
                      nnk_combine combine);
nnk_node *nnk_scan(nnk_builder *b, nnk_node *x, int axis, nnk_combine combine, bool exclusive,
                   bool reverse);
// The int64 positions of the k best along `axis`, best first; ties go to the first unless `last`.
nnk_node *nnk_top_indices(nnk_builder *b, nnk_node *x, int axis, int64_t k, bool largest,
                          bool last);
// ArgMax or ArgMin. A NaN wins both, as in torch and NumPy.
nnk_node *nnk_extreme_index(nnk_builder *b, nnk_node *x, int axis, bool largest, bool last);
// Samples [N,C,H',W'] of x[N,C,...], at `positions` [N,H',W'] along each of its two or three last
// axes, in pixels.
nnk_node *nnk_sampled(nnk_builder *b, nnk_node *x, nnk_node *const *positions,
                      nnk_filter_kind filter, nnk_outside outside);
// ONNX's NonMaxSuppression, with room for `most` boxes of each class: rows of -1 follow those
// found. `overlap` and `least` have one element each.
nnk_node *nnk_suppress(nnk_builder *b, nnk_node *boxes, nnk_node *scores, nnk_node *overlap,
                       nnk_node *least, int64_t most, bool centred);
