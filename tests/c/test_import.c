// The importer leaks nothing when an allocation fails, and survives damage to any byte of a model.
#include "onnx/onnx.h"
#include "tiles.h"

// ---- Just enough of protobuf and onnx.proto to write a model. Each call takes over its parts.

static nnk_bytes varint(nnk_bytes out, uint64_t value) {
  do {
    unsigned char byte = (unsigned char)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    nnk_bytes_append(&out, &byte, 1);
  } while (value >>= 7);
  return out;
}

static nnk_bytes joined(nnk_bytes *parts, size_t count) {
  nnk_bytes out = {0};
  for (size_t i = 0; i < count; i++) {
    nnk_bytes_append(&out, parts[i].data, parts[i].size);
    nnk_bytes_release(&parts[i]);
  }
  return out;
}

#define JOIN(...) \
  joined((nnk_bytes[]){__VA_ARGS__}, sizeof((nnk_bytes[]){__VA_ARGS__}) / sizeof(nnk_bytes))

static nnk_bytes number(int field, int64_t value) {
  return varint(varint((nnk_bytes){0}, (uint64_t)field << 3), (uint64_t)value);
}

static nnk_bytes message(int field, nnk_bytes content) {
  nnk_bytes header = varint(varint((nnk_bytes){0}, (uint64_t)field << 3 | 2), content.size);
  return JOIN(header, content);
}

// One field for each word.
static nnk_bytes words(int field, const char *text) {
  nnk_bytes out = {0};
  while (*text) {
    nnk_bytes word = {0};
    nnk_bytes_append(&word, text, strcspn(text, " "));
    text += word.size + (text[word.size] == ' ');
    out = JOIN(out, message(field, word));
  }
  return out;
}

static nnk_bytes node(const char *outputs, const char *type, const char *inputs) {
  return JOIN(words(1, inputs), words(2, outputs), words(4, type));
}

static nnk_bytes ports(int field, const char *a, const char *b) {
  return JOIN(message(field, words(1, a)), message(field, words(1, b)));
}

static nnk_bytes initializer(const char *name, nnk_dtype dtype, int rank, const void *element) {
  nnk_bytes raw = {0}, dims = {0};
  nnk_bytes_append(&raw, element, nnk_dtype_size(dtype));
  for (int i = 0; i < rank; i++) dims = JOIN(dims, number(1, 1));
  return message(5, JOIN(dims, number(2, dtype), words(8, name), message(9, raw)));
}

// A quantized convolution in a function, called from a loop, on an input of dynamic size.
static nnk_bytes sample_model(void) {
  nnk_bytes function =
      JOIN(words(1, "Layer"), words(4, "a k s"), words(5, "b"),
           message(7, node("q", "QuantizeLinear", "a s")),
           message(7, node("r", "DequantizeLinear", "q s")), message(7, node("b", "Conv", "r k")));
  nnk_bytes body =
      JOIN(ports(11, "i", "go"), message(11, words(1, "state")), ports(12, "go", "next"),
           message(1, node("next", "Layer", "state w scale")));
  nnk_bytes loop = JOIN(node("t", "Loop", "count count x"),
                        message(5, JOIN(words(1, "body"), message(6, body))));
  nnk_bytes dims =
      JOIN(message(1, words(2, "batch")), message(1, number(1, 1)), message(1, number(1, 4)));
  nnk_bytes type = message(1, JOIN(number(1, NNK_F16), message(2, dims)));
  nnk_bytes graph = JOIN(message(11, JOIN(words(1, "x"), message(2, type))),
                         ports(12, "y", "sizes"), message(1, node("y", "Reshape", "t sizes")),
                         message(1, loop), message(1, node("sizes", "Shape", "t")),
                         message(1, node("w", "DequantizeLinear", "codes scale")),
                         initializer("codes", NNK_I8, 3, &(int8_t){3}),
                         initializer("scale", NNK_F32, 0, &(float){0.5F}),
                         initializer("count", NNK_I64, 0, &(int64_t){2}));
  return JOIN(number(1, 10), message(7, graph), message(8, number(2, 21)), message(25, function));
}

typedef struct heap {
  int64_t until_failure, live;
} heap;

static void *counted_allocate(void *user, size_t bytes) {
  heap *h = user;
  if (h->until_failure-- == 0) return NULL;
  h->live++;
  return malloc(bytes);
}

static void counted_release(void *user, void *memory) {
  ((heap *)user)->live--;
  free(memory);
}

static nnk_status import(const nnk_bytes *model, heap *h) {
  nnk_env env = {sizeof env, h, counted_allocate, counted_release};
  nnk_graph *graph = NULL;
  nnk_diag diag = {0};
  nnk_status status =
      nnk_onnx_import(model->data, model->size, &(nnk_import_options){&env}, &graph, &diag);
  REQUIRE(status == NNK_OK ? graph != NULL : !graph && diag.message[0], "status %d", status);
  if (graph) {
    heap before = *h;
    h->until_failure = -1;
    REQUIRE(nnk_graph_verify(graph, &diag) == NNK_OK, "%s", diag.message);
    h->until_failure = before.until_failure;
    nnk_graph_destroy(graph);
  }
  REQUIRE(h->live == 0, "%lld blocks leaked after: %s", (long long)h->live, diag.message);
  return status;
}

static void test_each_allocation_may_fail(const nnk_bytes *model) {
  for (int64_t count = 0;; count++) {
    heap h = {count};
    nnk_status status = import(model, &h);
    REQUIRE(status == (h.until_failure < 0 ? NNK_NO_MEMORY : NNK_OK), "allocation %lld gave %d",
            (long long)count, status);
    if (status == NNK_OK) return;
  }
}

static void test_each_byte_may_be_damaged(nnk_bytes *model) {
  for (size_t i = 0; i < model->size; i++) {
    for (int bit = 0; bit < 8; bit += 7) {
      model->data[i] ^= 1 << bit;
      nnk_status status = import(model, &(heap){-1});
      REQUIRE(status <= NNK_BAD_INPUT, "byte %zu gave %d", i, status);
      model->data[i] ^= 1 << bit;
    }
  }
}

static void test_the_manual_lists_each_operator_once(void) {
  size_t count = 1;
  for (; nnk_onnx_operator_at(count); count++)
    REQUIRE(strcmp(nnk_onnx_operator_at(count - 1)->name, nnk_onnx_operator_at(count)->name) < 0,
            "%s", nnk_onnx_operator_at(count)->name);
  REQUIRE(count > 100, "%zu operators", count);
}

int main(void) {
  nnk_bytes model = sample_model();
  test_each_allocation_may_fail(&model);
  test_each_byte_may_be_damaged(&model);
  test_the_manual_lists_each_operator_once();
  nnk_bytes_release(&model);
  return 0;
}
