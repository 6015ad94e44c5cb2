// Operators, constants, and sizes that are worked out at run time.
#include <string.h>

#include "onnx/write/writer.h"

static bool check(nnk_writer *w, bool allocated) {
  if (!allocated && w->build.status == NNK_OK) w->build.status = nnk_out_of_memory(w->build.diag);
  return w->build.status == NNK_OK;
}

void *nnk_out_allocate(nnk_writer *w, size_t count, size_t size) {
  void *memory = nnk_arena_array(&w->build.graph->arena, count, size);
  return check(w, memory) ? memory : NULL;
}

static void *duplicate(nnk_writer *w, const void *data, size_t count, size_t size) {
  void *copy = nnk_out_allocate(w, count, size);
  return copy && count ? memcpy(copy, data, count * size) : copy;
}

nnk_out_value *nnk_out_new_value(nnk_writer *w, nnk_dtype dtype) {
  nnk_out_value *value = duplicate(w, &(nnk_out_value){.dtype = dtype}, 1, sizeof *value);
  return value ? value : &w->placeholder;
}

nnk_out_value *nnk_out_apply(nnk_writer *w, const char *type, nnk_out_value *const *inputs,
                             int count) {
  while (count > 1 && !inputs[count - 1]) count--;
  nnk_out_value *result = nnk_out_new_value(w, inputs[0]->dtype);
  nnk_out_op op = {.type = type,
                   .node = w->node,
                   .inputs = duplicate(w, inputs, (size_t)count, sizeof(nnk_out_value *)),
                   .input_count = count,
                   .results = duplicate(w, &result, 1, sizeof(nnk_out_value *)),
                   .result_count = 1,
                   .attributes_begin = w->attributes.size,
                   .attributes_end = w->attributes.size};
  result->producer = duplicate(w, &op, 1, sizeof op);
  check(w, result->producer && NNK_PUSH(&w->build.graph->arena, &w->ops, result->producer));
  return result;
}

nnk_out_value **nnk_out_results(nnk_writer *w, nnk_out_value *first, int count) {
  nnk_out_value **results = nnk_out_allocate(w, (size_t)count, sizeof(nnk_out_value *));
  if (!results) return NULL;
  nnk_out_op *op = first->producer;
  for (int i = 0; i < count; i++) {
    results[i] = i ? nnk_out_new_value(w, first->dtype) : first;
    results[i]->producer = op;
  }
  op->results = results;
  op->result_count = count;
  return results;
}

bool nnk_out_is_live(const nnk_out_op *op) {
  for (int i = 0; i < op->result_count; i++)
    if (op->results[i]->live) return true;
  return false;
}

void nnk_out_need(nnk_writer *w, int opset, const char *feature) {
  if (w->needed_opset)
    w->needed_opset = (int)nnk_max(w->needed_opset, opset);
  else if (opset > w->opset)
    nnk_refuse(&w->build, NNK_UNSUPPORTED, "%s needs opset %d, and %d was asked for", feature,
               opset, w->opset);
}

nnk_out_value *nnk_out_refuse(nnk_writer *w, const char *feature) {
  nnk_refuse(&w->build, NNK_UNSUPPORTED, "%s cannot be written as standard ONNX", feature);
  return &w->placeholder;
}

nnk_out_value *nnk_out_tensor(nnk_writer *w, nnk_dense dense) {
  nnk_out_value *value = nnk_out_new_value(w, dense.dtype);
  value->dense = duplicate(w, &dense, 1, sizeof dense);
  check(w, NNK_PUSH(&w->build.graph->arena, &w->initializers, value));
  return value;
}

nnk_out_value *nnk_out_scalar(nnk_writer *w, nnk_dtype dtype, double value) {
  int64_t element = 0;
  nnk_set_real(&element, dtype, 0, value);
  return nnk_out_tensor(w, (nnk_dense){duplicate(w, &element, 1, sizeof element), dtype});
}

static nnk_out_value *vector(nnk_writer *w, nnk_dtype dtype, const void *values, int64_t count) {
  void *copy = duplicate(w, values, (size_t)count, nnk_dtype_size(dtype));
  return nnk_out_tensor(w, (nnk_dense){copy, dtype, 1, {count}});
}

nnk_out_value *nnk_out_floats(nnk_writer *w, const float *values, int64_t count) {
  return vector(w, NNK_F32, values, count);
}

static nnk_out_value *plain_cast(nnk_writer *w, nnk_out_value *x, nnk_dtype dtype) {
  if (x->dtype == dtype) return x;
  nnk_out_value *cast = NNK_OUT(w, "Cast", x);
  nnk_out_int(w, "to", nnk_out_stored_type(w, dtype));
  cast->dtype = dtype;
  return cast;
}

// Casts between integers wrap, so a uint16 that is stored as int16 goes by way of 32 bits.
nnk_out_value *nnk_out_cast(nnk_writer *w, nnk_out_value *x, nnk_dtype dtype) {
  enum { UINT16_VALUES = 1 << 16 };
  if (x->dtype == dtype) return x;
  if (nnk_out_stored_type(w, x->dtype) != x->dtype) {
    nnk_out_value *count = nnk_out_scalar(w, NNK_I32, UINT16_VALUES);
    x = NNK_OUT(w, "Add", plain_cast(w, x, NNK_I32), count);
    x = NNK_OUT(w, "Mod", x, count);
  } else if (nnk_out_stored_type(w, dtype) != dtype) {
    x = plain_cast(w, x, NNK_I32);
  }
  return plain_cast(w, x, dtype);
}

nnk_out_value *nnk_out_widened(nnk_writer *w, nnk_out_value *x) {
  bool wide = x->dtype == NNK_F32 || x->dtype == NNK_I32 || x->dtype == NNK_U64;
  return wide ? x : nnk_out_cast(w, x, NNK_I64);
}

// ---- Sizes

static nnk_out_value *size_value(nnk_writer *w, nnk_dim dim) {
  if (!nnk_symbol_of(&w->build.graph->symbols, dim)) return vector(w, NNK_I64, &dim, 1);
  return w->sizes.items[dim - NNK_FIRST_SYMBOL];
}

static nnk_out_value *measure_input(nnk_writer *w, nnk_dim dim) {
  const nnk_graph *graph = w->build.graph;
  for (int64_t i = 0; i < graph->inputs.count; i++) {
    const nnk_shape *shape = &graph->inputs.items[i].node->shape;
    for (int64_t axis = 0; axis < shape->rank; axis++) {
      if (shape->dims[axis] != dim) continue;
      nnk_out_value *sizes = NNK_OUT(w, "Shape", w->input_values[i]);
      sizes->dtype = NNK_I64;
      return NNK_OUT(w, "Gather", sizes, vector(w, NNK_I64, &axis, 1));
    }
  }
  return NULL;
}

static nnk_out_value *read_input(nnk_writer *w, nnk_dim dim) {
  const nnk_graph *graph = w->build.graph;
  const char *name = nnk_symbol_of(&graph->symbols, dim)->name;
  for (int64_t i = 0; name && i < graph->inputs.count; i++) {
    const nnk_node *input = graph->inputs.items[i].node;
    int64_t index = nnk_element_named(input, name);
    if (index < 0) continue;
    nnk_out_value *sizes = nnk_out_cast(w, w->input_values[i], NNK_I64);
    return NNK_OUT(w, "Gather", sizes, vector(w, NNK_I64, &index, 1));
  }
  return NULL;
}

static nnk_out_value *compute_size(nnk_writer *w, const nnk_symbol *symbol) {
  static const char *const TYPES[] = {[NNK_DIM_ADD] = "Add", [NNK_DIM_SUB] = "Sub",
                                      [NNK_DIM_MUL] = "Mul", [NNK_DIM_FLOOR_DIV] = "Div",
                                      [NNK_DIM_MIN] = "Min", [NNK_DIM_MAX] = "Max"};
  if (symbol->op == NNK_DIM_NAME) return NULL;
  nnk_out_value *x = size_value(w, symbol->a), *y = size_value(w, symbol->b);
  if (!x || !y) return NULL;
  if (symbol->op == NNK_DIM_FLOOR_DIV && symbol->range.least < 0)  // Div truncates
    x = NNK_OUT(w, "Sub", x, NNK_OUT(w, "Mod", x, y));
  return NNK_OUT(w, TYPES[symbol->op], x, y);
}

// Every symbol is written, in order; those that nothing reads are dropped later.
static void write_new_sizes(nnk_writer *w) {
  nnk_graph *graph = w->build.graph;
  const nnk_node *node = w->node;
  w->node = NULL;
  while (w->build.status == NNK_OK && w->sizes.count < graph->symbols.count) {
    nnk_out_value *size = measure_input(w, NNK_FIRST_SYMBOL + w->sizes.count);
    if (!size) size = read_input(w, NNK_FIRST_SYMBOL + w->sizes.count);
    if (!size) size = compute_size(w, &graph->symbols.items[w->sizes.count]);
    check(w, NNK_PUSH(&graph->arena, &w->sizes, size));
  }
  w->node = node;
}

nnk_out_value *nnk_out_sizes(nnk_writer *w, const nnk_dim *dims, int count) {
  bool symbolic = false;
  for (int i = 0; i < count; i++) symbolic |= nnk_is_symbolic(dims[i]);
  if (!symbolic) return vector(w, NNK_I64, dims, count);
  write_new_sizes(w);
  nnk_out_value **parts = nnk_out_allocate(w, (size_t)count, sizeof(nnk_out_value *));
  if (!parts) return &w->placeholder;
  for (int i = 0; i < count; i++) {
    parts[i] = size_value(w, dims[i]);
    if (!parts[i]) return nnk_out_refuse(w, "a size that no input gives");
  }
  if (count == 1) return parts[0];
  nnk_out_value *joined = nnk_out_apply(w, "Concat", parts, count);
  nnk_out_int(w, "axis", 0);
  return joined;
}

nnk_out_value *nnk_write_dims(nnk_writer *w) {
  const nnk_shape *shape = &w->node->shape;
  nnk_out_value *sizes = nnk_out_sizes(w, w->node->data, (int)nnk_shape_elements(shape));
  if (shape->rank != 1) sizes = nnk_out_reshaped(w, sizes, shape);
  return nnk_out_cast(w, sizes, w->node->dtype);
}

// ---- Fills

nnk_out_value *nnk_out_filled(nnk_writer *w, nnk_dtype dtype, const nnk_shape *shape,
                              const void *element) {
  if (dtype == NNK_BF16) nnk_out_need(w, 20, "a bfloat16 fill");
  nnk_out_value *filled = NNK_OUT(w, "ConstantOfShape", nnk_out_sizes(w, shape->dims, shape->rank));
  nnk_out_element(w, "value", dtype, element);
  filled->dtype = dtype;
  return filled;
}

nnk_out_value *nnk_write_fill(nnk_writer *w) {
  const nnk_node *node = w->node;
  if (nnk_shape_elements(&node->shape) == 1)
    return nnk_out_tensor(w, nnk_dense_of(node, node->data));
  return nnk_out_filled(w, node->dtype, &node->shape, node->data);
}
