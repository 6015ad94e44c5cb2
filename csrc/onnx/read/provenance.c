// Where in a torch program a node came from. The default exporter writes that in the node's
// metadata; the TorchScript one in its name and, when verbose, its doc string.
#include <stdlib.h>
#include <string.h>

#include "onnx/read/proto.h"

enum { NODE_DOC = 6, NODE_METADATA = 9 };

// "['', 'body', 'body.0', 'conv2d']" gives "body.0": the last entry names the operation.
static const char *module_in_scopes(char *scopes) {
  char *quotes[4] = {0};  // the last four
  for (char *quote = strchr(scopes, '\''); quote; quote = strchr(quote + 1, '\'')) {
    for (int i = 0; i < 3; i++) quotes[i] = quotes[i + 1];
    quotes[3] = quote;
  }
  if (!quotes[0]) return "";
  *quotes[1] = 0;
  return quotes[0] + 1;
}

// "/body/body.0/conv/Conv" gives "body.0.conv": a container's name is repeated in its children's.
static void module_in_name(const char *name, char *module) {
  size_t size = 0;
  const char *part = name + 1;
  for (const char *end = strchr(part, '/'); end; part = end + 1, end = strchr(part, '/')) {
    size_t length = (size_t)(end - part);
    if (!strncmp(part, end + 1, length) && end[1 + length] == '.') continue;
    if (size) module[size++] = '.';
    memcpy(module + size, part, length);
    size += length;
  }
}

typedef struct frame {
  const char *file;
  long line;
} frame;

// Reads `path<separator>line`. Frames inside torch or nnkit give no file.
static frame parse_frame(char *text, const char *separator) {
  char *end = strstr(text, separator);
  if (!end) return (frame){0};
  *end = 0;
  for (char *slash = strchr(text, '\\'); slash; slash = strchr(slash, '\\')) *slash = '/';
  if (strstr(text, "-packages/torch/") || strstr(text, "/nnkit/_")) return (frame){0};
  const char *slash = strrchr(text, '/');
  return (frame){slash ? slash + 1 : text, strtol(end + strlen(separator), NULL, 10)};
}

// The innermost frame of the user's code. A Python traceback lists it last; TorchScript first.
static frame innermost_frame(char *trace) {
  static const char OPENING[] = "File \"";
  frame found = {0};
  char *rest = NULL;
  for (char *line = strtok_r(trace, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    char *opening = strstr(line, OPENING);
    frame candidate = {0};
    if (opening)
      candidate = parse_frame(opening + strlen(OPENING), "\", line ");
    else if (!found.file && strstr(line, ".py("))
      candidate = parse_frame(line, "(");
    if (candidate.file && candidate.line > 0) found = candidate;
  }
  return found;
}

static const char *read_module(const nnk_node_proto *node, bool from_torch, nnk_arena *scratch) {
  nnk_wire scopes = nnk_wire_lookup(node->message, NODE_METADATA, "pkg.torch.onnx.name_scopes");
  if (scopes.next) {
    char *text = nnk_safe_text(scratch, scopes);
    return text ? module_in_scopes(text) : NULL;
  }
  if (!from_torch || node->name[0] != '/') return "";
  char *module = NNK_NEW(scratch, char, strlen(node->name));
  if (module) module_in_name(node->name, module);
  return module;
}

bool nnk_read_provenance(const nnk_node_proto *node, bool from_torch, nnk_arena *arena,
                         nnk_source *source) {
  nnk_arena scratch = nnk_arena_make(arena->allocator);
  const char *module = read_module(node, from_torch, &scratch);
  source->module = module ? nnk_arena_string(arena, module, strlen(module)) : NULL;
  source->location = "";
  nnk_wire trace = nnk_wire_lookup(node->message, NODE_METADATA, "pkg.torch.onnx.stack_trace");
  if (!trace.next && from_torch) trace = nnk_wire_find(node->message, NODE_DOC).bytes;
  if (trace.next) {
    char *text = nnk_safe_text(&scratch, trace);
    frame found = text ? innermost_frame(text) : (frame){0};
    if (!text) source->location = NULL;
    if (found.file) source->location = nnk_arena_printf(arena, "%s:%ld", found.file, found.line);
  }
  nnk_arena_release(&scratch);
  return source->module && source->location;
}
