#include "compiler/dump.h"

#include <stdio.h>
#include <sys/stat.h>

#include "compiler/compiler.h"
#include "runtime/file.h"

nnk_status nnk_dump_text(const nnk_dump *dump, const char *file, const nnk_bytes *text,
                         nnk_diag *diag) {
  if (!dump->folder) return NNK_OK;
  NNK_TRY(nnk_bytes_status(text, diag));
  mkdir(dump->folder, 0777);  // if that fails and the folder is missing, the write says so
  nnk_bytes path = nnk_bytes_make(text->allocator);
  nnk_bytes_printf(&path, "%s/%s", dump->folder, file);
  nnk_status status = nnk_bytes_status(&path, diag);
  if (status == NNK_OK) status = nnk_write_file((char *)path.data, text->data, text->size, diag);
  nnk_bytes_release(&path);
  return status;
}

static nnk_status write_step(const nnk_dump *dump, const char *step, const char *suffix,
                             const nnk_bytes *content, nnk_diag *diag) {
  char file[128];
  snprintf(file, sizeof file, "%02d-%s.%s", dump->graphs, step, suffix);
  return nnk_dump_text(dump, file, content, diag);
}

static nnk_status write_graph(const nnk_dump *dump, const char *step, const nnk_graph *graph,
                              nnk_bytes *content, nnk_diag *diag) {
  nnk_graph_print(graph, content);
  NNK_TRY(write_step(dump, step, "txt", content, diag));
  content->size = 0;
  nnk_diag why = {0};
  nnk_status status = nnk_export_model(graph, 0, content, &why);
  if (status == NNK_OK) return write_step(dump, step, "onnx", content, diag);
  if (status == NNK_NO_MEMORY) return nnk_out_of_memory(diag);
  nnk_log(dump->env, NNK_LOG_INFO, "no ONNX dump after %s: %s", step, why.message);
  return NNK_OK;
}

nnk_status nnk_dump_graph(void *dump, const char *step, const nnk_graph *graph, nnk_diag *diag) {
  nnk_dump *self = dump;
  if (!self->folder) return NNK_OK;
  nnk_bytes content = nnk_bytes_make(graph->arena.allocator);
  nnk_status status = write_graph(self, step, graph, &content, diag);
  nnk_bytes_release(&content);
  self->graphs++;
  return status;
}

nnk_status nnk_dump_commands(const nnk_dump *dump, const nnk_program *program, nnk_diag *diag) {
  if (!dump->folder) return NNK_OK;
  nnk_bytes text = nnk_bytes_make(nnk_allocator_of(dump->env));
  nnk_program_list(program, &text);
  nnk_status status = nnk_dump_text(dump, "commands.txt", &text, diag);
  nnk_bytes_release(&text);
  return status;
}
