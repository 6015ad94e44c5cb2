// The protobuf encoding of a model. Field numbers are those of onnx.proto.
#include <string.h>

#include "base/limits.h"
#include "onnx/write/writer.h"

enum { VARINT = 0, DELIMITED = 2, FIXED32 = 5, LONGEST_LENGTH = 5 };
enum {
  MODEL_IR_VERSION = 1,
  MODEL_PRODUCER = 2,
  MODEL_GRAPH = 7,
  MODEL_OPSET = 8,
  OPSET_VERSION = 2
};
enum {
  GRAPH_NODE = 1,
  GRAPH_NAME = 2,
  GRAPH_INITIALIZER = 5,
  GRAPH_INPUT = 11,
  GRAPH_OUTPUT,
  GRAPH_VALUE_INFO
};
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_TYPE, NODE_ATTRIBUTE };
enum { TENSOR_DIMS = 1, TENSOR_TYPE, TENSOR_NAME = 8, TENSOR_RAW_DATA };
enum {
  INFO_NAME = 1,
  INFO_TYPE,
  TYPE_TENSOR = 1,
  TYPE_ELEMENT = 1,
  TYPE_SHAPE,
  SHAPE_DIM = 1,
  DIM_VALUE = 1,
  DIM_PARAM
};
// An attribute's type is one less than the field that holds its value.
enum {
  ATTRIBUTE_NAME = 1,
  ATTRIBUTE_FLOAT,
  ATTRIBUTE_INT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_TENSOR,
  ATTRIBUTE_INTS = 8,
  ATTRIBUTE_TYPE = 20
};

static size_t encode_varint(unsigned char *to, uint64_t value) {
  size_t length = 0;
  for (; value > 0x7f; value >>= 7) to[length++] = (unsigned char)(value | 0x80);
  to[length] = (unsigned char)value;
  return length + 1;
}

static void put_varint(nnk_bytes *out, uint64_t value) {
  unsigned char encoded[10];
  nnk_bytes_append(out, encoded, encode_varint(encoded, value));
}

static void put_key(nnk_bytes *out, int field, int wire_type) {
  put_varint(out, (uint64_t)field << 3 | (uint64_t)wire_type);
}

static void put_int(nnk_bytes *out, int field, int64_t value) {
  put_key(out, field, VARINT);
  put_varint(out, (uint64_t)value);
}

static void put_bytes(nnk_bytes *out, int field, const void *data, size_t size) {
  put_key(out, field, DELIMITED);
  put_varint(out, size);
  nnk_bytes_append(out, data, size);
}

static void put_text(nnk_bytes *out, int field, const char *text) {
  put_bytes(out, field, text, strlen(text));
}

// Returns where the message's content starts, which close_message takes.
static size_t open_message(nnk_bytes *out, int field) {
  put_key(out, field, DELIMITED);
  nnk_bytes_extend(out, LONGEST_LENGTH);
  return out->size;
}

static void close_message(nnk_bytes *out, size_t start) {
  size_t size = out->size - start;
  if (out->failed || size > NNK_MAX_FILE_BYTES) return;
  unsigned char *header = out->data + start - LONGEST_LENGTH;
  size_t length = encode_varint(header, size);
  memmove(header + length, out->data + start, size + 1);
  out->size -= LONGEST_LENGTH - length;
}

static size_t bytes_of(const nnk_dense *dense) {
  return (size_t)nnk_dense_elements(dense) * nnk_dtype_size(dense->dtype);
}

static void put_tensor(nnk_bytes *out, const nnk_writer *w, int field, const char *name,
                       const nnk_dense *dense) {
  size_t tensor = open_message(out, field);
  for (int axis = 0; axis < dense->rank; axis++) put_int(out, TENSOR_DIMS, dense->shape[axis]);
  put_int(out, TENSOR_TYPE, nnk_out_stored_type(w, dense->dtype));
  if (name) put_text(out, TENSOR_NAME, name);
  put_bytes(out, TENSOR_RAW_DATA, dense->data, bytes_of(dense));
  close_message(out, tensor);
}

// ---- Attributes

static size_t open_attribute(nnk_writer *w, const char *name) {
  size_t start = open_message(&w->attributes, NODE_ATTRIBUTE);
  put_text(&w->attributes, ATTRIBUTE_NAME, name);
  return start;
}

static void close_attribute(nnk_writer *w, size_t start, int field) {
  put_int(&w->attributes, ATTRIBUTE_TYPE, field - 1);
  close_message(&w->attributes, start);
  if (w->build.status == NNK_OK)
    w->ops.items[w->ops.count - 1]->attributes_end = w->attributes.size;
}

void nnk_out_int(nnk_writer *w, const char *name, int64_t value) {
  size_t start = open_attribute(w, name);
  put_int(&w->attributes, ATTRIBUTE_INT, value);
  close_attribute(w, start, ATTRIBUTE_INT);
}

void nnk_out_ints(nnk_writer *w, const char *name, const int64_t *values, int count) {
  size_t start = open_attribute(w, name);
  for (int i = 0; i < count; i++) put_int(&w->attributes, ATTRIBUTE_INTS, values[i]);
  close_attribute(w, start, ATTRIBUTE_INTS);
}

void nnk_out_float(nnk_writer *w, const char *name, double value) {
  size_t start = open_attribute(w, name);
  put_key(&w->attributes, ATTRIBUTE_FLOAT, FIXED32);
  nnk_bytes_append(&w->attributes, &(float){(float)value}, sizeof(float));
  close_attribute(w, start, ATTRIBUTE_FLOAT);
}

void nnk_out_string(nnk_writer *w, const char *name, const char *value) {
  size_t start = open_attribute(w, name);
  put_text(&w->attributes, ATTRIBUTE_STRING, value);
  close_attribute(w, start, ATTRIBUTE_STRING);
}

void nnk_out_element(nnk_writer *w, const char *name, nnk_dtype dtype, const void *element) {
  size_t start = open_attribute(w, name);
  put_tensor(&w->attributes, w, ATTRIBUTE_TENSOR, NULL,
             &(nnk_dense){(void *)element, dtype, 1, {1}});
  close_attribute(w, start, ATTRIBUTE_TENSOR);
}

// ---- The model

// Runtimes take equal names for equal sizes, so a formula that was cut short stays unnamed.
static void put_dim(nnk_bytes *out, const nnk_graph *graph, nnk_dim dim) {
  size_t start = open_message(out, SHAPE_DIM);
  if (nnk_is_symbolic(dim)) {
    nnk_shape_text formula = nnk_dim_format(&graph->symbols, dim);
    if (strlen(formula.text) + 1 < sizeof formula.text && !strchr(formula.text, '?'))
      put_text(out, DIM_PARAM, formula.text);
  } else {
    put_int(out, DIM_VALUE, dim);
  }
  close_message(out, start);
}

static void put_info(nnk_bytes *out, int field, const nnk_writer *w, const nnk_out_value *value) {
  size_t info = open_message(out, field);
  put_text(out, INFO_NAME, value->name);
  size_t type = open_message(out, INFO_TYPE), tensor = open_message(out, TYPE_TENSOR);
  put_int(out, TYPE_ELEMENT, nnk_out_stored_type(w, value->node->dtype));
  size_t shape = open_message(out, TYPE_SHAPE);
  for (int axis = 0; axis < value->node->shape.rank; axis++)
    put_dim(out, w->build.graph, value->node->shape.dims[axis]);
  close_message(out, shape);
  close_message(out, tensor);
  close_message(out, type);
  close_message(out, info);
}

static void put_operator(nnk_bytes *out, const nnk_writer *w, const nnk_out_op *op) {
  size_t node = open_message(out, GRAPH_NODE);
  for (int i = 0; i < op->input_count; i++)
    put_text(out, NODE_INPUT, op->inputs[i] ? op->inputs[i]->name : "");
  for (int i = 0; i < op->result_count; i++) put_text(out, NODE_OUTPUT, op->results[i]->name);
  put_text(out, NODE_NAME, op->name);
  put_text(out, NODE_TYPE, op->type);
  if (op->attributes_end > op->attributes_begin)
    nnk_bytes_append(out, w->attributes.data + op->attributes_begin,
                     op->attributes_end - op->attributes_begin);
  close_message(out, node);
}

static void put_graph(nnk_bytes *out, const nnk_writer *w) {
  const nnk_graph *graph = w->build.graph;
  size_t start = open_message(out, MODEL_GRAPH);
  for (int64_t i = 0; i < w->ops.count; i++)
    if (nnk_out_is_live(w->ops.items[i])) put_operator(out, w, w->ops.items[i]);
  put_text(out, GRAPH_NAME, "main");
  for (int64_t i = 0; i < w->initializers.count && out->size <= NNK_MAX_FILE_BYTES; i++) {
    const nnk_out_value *value = w->initializers.items[i];
    if (value->live) put_tensor(out, w, GRAPH_INITIALIZER, value->name, value->dense);
  }
  for (int64_t i = 0; i < graph->inputs.count; i++)
    put_info(out, GRAPH_INPUT, w, w->input_values[i]);
  for (int64_t i = 0; i < graph->outputs.count; i++)
    put_info(out, GRAPH_OUTPUT, w, w->output_values[i]);
  for (int64_t i = 0; i < w->ops.count; i++) {
    for (int k = 0; k < w->ops.items[i]->result_count; k++) {
      const nnk_out_value *value = w->ops.items[i]->results[k];
      if (value->live && value->node && !value->is_port) put_info(out, GRAPH_VALUE_INFO, w, value);
    }
  }
  close_message(out, start);
}

// The version of the file format that came out with an opset, or 8 for the earlier ones.
static int ir_version_for(int opset) {
  if (opset > 22) return opset - 12;
  if (opset > 20) return 10;
  return opset > 18 ? 9 : 8;
}

nnk_status nnk_out_encode(const nnk_writer *w, nnk_bytes *out) {
  put_int(out, MODEL_IR_VERSION, ir_version_for(w->opset));
  put_text(out, MODEL_PRODUCER, "nnkit");
  put_graph(out, w);
  size_t opset = open_message(out, MODEL_OPSET);
  put_int(out, OPSET_VERSION, w->opset);
  close_message(out, opset);
  if (out->size > NNK_MAX_FILE_BYTES)
    return nnk_fail(w->build.diag, NNK_UNSUPPORTED,
                    "the model is too large for one ONNX file, whose limit is %zu bytes",
                    NNK_MAX_FILE_BYTES);
  return nnk_bytes_status(out, w->build.diag);
}
