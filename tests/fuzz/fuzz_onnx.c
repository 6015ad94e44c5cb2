// ONNX bytes through importing, exporting, compiling, running and simulating. The file's size picks
// the options, so any ONNX file is a seed and any finding is an ONNX file.
#include <string.h>

#include "compiler/compiler.h"
#include "harness.h"
#include "onnx/read/wire.h"

enum { DYNAMIC_SIZE = 8, MOST_INPUTS = 16, MOST_NODES = 400, MOST_DEPTH = 12 };

static nnk_status fix_sizes(nnk_graph *graph, nnk_diag *diag) {
  if (nnk_graph_expect_static(graph, NULL) == NNK_OK || graph->inputs.count > MOST_INPUTS)
    return NNK_OK;
  nnk_shape shapes[MOST_INPUTS];
  for (int64_t i = 0; i < graph->inputs.count; i++) {
    shapes[i] = graph->inputs.items[i].node->shape;
    for (int axis = 0; axis < shapes[i].rank; axis++)
      if (shapes[i].dims[axis] < 0) shapes[i].dims[axis] = DYNAMIC_SIZE;
  }
  return nnk_graph_bind(graph, shapes, diag);
}

static void export_and_import(const nnk_graph *graph, const nnk_env *env) {
  nnk_diag diag = {0};
  nnk_bytes onnx = nnk_bytes_make(nnk_allocator_of(env));
  if (passed(nnk_export_model(graph, 0, &onnx, &diag), &diag)) {
    nnk_model model = {sizeof model, .bytes = onnx.data, .byte_count = onnx.size};
    nnk_graph *again = NULL;
    passed(nnk_graph_load(&model, env, &again, &diag), &diag);
    nnk_graph_release(again);
  }
  nnk_bytes_release(&onnx);
}

static nnk_target target_of(size_t variant) {
  static const char *const NAMES[] = {"cpu", "k230", "k230-ideal", "ethos-u65"};
  nnk_target target;
  nnk_builtin_target(NAMES[variant % NNK_COUNT(NAMES)], &target, NULL);
  if (variant % 5 > 1) target.has.scratchpad_bytes = INT64_C(1) << (2 * (variant % 5) + 6);
  return target;
}

static void compile_and_run(nnk_graph *graph, size_t variant, const nnk_env *env) {
  nnk_target target = target_of(variant);
  NNK_FOR_NODES(node, graph) {  // millions of tiles would take seconds to plan
    if (nnk_shape_is_static(&node->shape) && nnk_shape_elements(&node->shape) > 1 << 22)
      target.has.scratchpad_bytes = 1 << 28;
  }
  nnk_quantize_options placeholders = {.size = sizeof placeholders,
                                       .precision = variant % 7 ? NNK_QUANT_INT8 : NNK_QUANT_INT16};
  nnk_compile_options options = {sizeof options, &target, (nnk_optimize)(variant % 11 % 3),
                                 variant % 7 < 3 ? &placeholders : NULL};
  nnk_diag diag = {0};
  nnk_program *program = NULL;
  if (!passed(nnk_compile_in_place(graph, &options, env, &program, &diag), &diag)) {
    static const char INVALID[] = "no valid program can be made";
    if (!strncmp(diag.message, INVALID, strlen(INVALID))) report("the tiler is at fault", &diag);
    return;
  }
  if (nnk_graph_verify(graph, &diag) != NNK_OK && diag.status != NNK_NO_MEMORY)
    report("the final graph is not valid", &diag);
  nnk_status status = exercise(program, env, &diag);
  if (!passed(status, &diag) && status == NNK_BAD_PROGRAM)
    report("a compiled program is refused", &diag);
  nnk_program_release(program);
  if (variant % 13 == 0) export_and_import(graph, env);
}

static void legalize(const nnk_graph *graph, const nnk_env *env) {
  nnk_diag diag = {0};
  nnk_graph *legal = NULL;
  passed(nnk_legalize(graph, NULL, env, &legal, &diag), &diag);
  nnk_graph_release(legal);
}

static void expect_message(void *user, const nnk_finding *finding) {
  if (!*finding->message) report("a finding of check has no message", user);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  nnk_env env = bounded_env(size);
  nnk_model model = {sizeof model, .bytes = data, .byte_count = size};
  nnk_diag diag = {0};
  nnk_graph *graph = NULL;
  if (size % 13 == 3) {
    nnk_target target = target_of(size);
    passed(nnk_check(&model, &target, expect_message, &diag, &env, &diag), &diag);
  }
  if (!passed(nnk_graph_load(&model, &env, &graph, &diag), &diag)) return 0;
  if (size % 13 == 1) export_and_import(graph, &env);
  if (graph->node_count <= MOST_NODES && passed(fix_sizes(graph, &diag), &diag)) {
    if (size % 13 == 2) legalize(graph, &env);
    compile_and_run(graph, size, &env);
  }
  nnk_graph_release(graph);
  return 0;
}

// ---- Mutation, a protobuf field at a time: changing bytes blindly breaks the lengths around them.

typedef struct rewriter {
  uint64_t state;
  int64_t fields, chosen;  // `fields` counts those passed so far
} rewriter;

static bool take_varint(nnk_wire *wire, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && wire->next < wire->end; shift += 7) {
    *value |= (uint64_t)(*wire->next & 127) << shift;
    if (*wire->next++ < 128) return true;
  }
  return false;
}

static void put_varint(nnk_bytes *out, uint64_t value) {
  for (; value >= 128; value >>= 7) nnk_bytes_append(out, &(uint8_t){(uint8_t)(value | 128)}, 1);
  nnk_bytes_append(out, &(uint8_t){(uint8_t)value}, 1);
}

// Raw data is often a short list of 64-bit sizes.
static void disturb_bytes(rewriter *r, nnk_bytes *bytes) {
  if (bytes->size && bytes->size % sizeof(int64_t) == 0 && random_below(&r->state, 4)) {
    int64_t *words = (int64_t *)bytes->data;
    int64_t *word = &words[random_below(&r->state, bytes->size / sizeof *words)];
    *word = disturbed(&r->state, *word);
  } else if (bytes->size) {
    bytes->size = LLVMFuzzerMutate(bytes->data, bytes->size, bytes->size);
  }
}

static void put_field(nnk_bytes *out, uint64_t tag, const nnk_bytes *content) {
  put_varint(out, tag);
  if (tag % 8 == NNK_WIRE_BYTES) put_varint(out, content->size);
  nnk_bytes_append(out, content->data, content->size);
}

// Copies a valid message. The chosen field is changed, dropped or doubled.
static void rewrite(rewriter *r, nnk_wire in, int depth, nnk_bytes *out) {
  for (uint64_t tag = 0, value = 0; take_varint(&in, &tag);) {
    uint64_t type = tag % 8, length = type == NNK_WIRE_FIXED32 ? 4 : 8, copies = 1;
    if (type == NNK_WIRE_VARINT || type == NNK_WIRE_BYTES) take_varint(&in, &value);
    if (type == NNK_WIRE_VARINT || type == NNK_WIRE_BYTES) length = type ? value : 0;
    nnk_wire inner = {in.next, in.next + length};
    in.next = inner.end;
    bool nested = type == NNK_WIRE_BYTES && depth < MOST_DEPTH && length && nnk_wire_valid(inner);
    int64_t first = r->fields;
    r->fields += type == NNK_WIRE_VARINT ? 4 : 1;  // numbers are likelier to matter than names
    bool chosen = r->chosen >= first && r->chosen < r->fields;
    if (chosen) copies = nested || !random_below(&r->state, 6) ? 2 * random_below(&r->state, 2) : 1;
    chosen &= copies == 1;
    nnk_bytes content = nnk_bytes_make(out->allocator);
    if (type == NNK_WIRE_VARINT)
      put_varint(&content, chosen ? (uint64_t)disturbed(&r->state, (int64_t)value) : value);
    else if (nested)
      rewrite(r, inner, depth + 1, &content);
    else
      nnk_bytes_append(&content, inner.next, length);
    if (chosen && type != NNK_WIRE_VARINT) disturb_bytes(r, &content);
    for (; copies; copies--) put_field(out, tag, &content);
    nnk_bytes_release(&content);
  }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  rewriter r = {.state = seed, .chosen = -1};
  nnk_wire model = {data, data + size};
  if (!size || !nnk_wire_valid(model) || random_below(&r.state, 8) == 0)
    return LLVMFuzzerMutate(data, size, room);
  nnk_bytes out = nnk_bytes_make((nnk_allocator){0});
  rewrite(&r, model, 0, &out);  // counts the fields
  r.chosen = (int64_t)random_below(&r.state, (uint64_t)r.fields);
  r.fields = 0;
  out.size = 0;
  rewrite(&r, model, 0, &out);
  if (!out.failed && out.size && out.size <= room) memcpy(data, out.data, size = out.size);
  nnk_bytes_release(&out);
  return size;
}
