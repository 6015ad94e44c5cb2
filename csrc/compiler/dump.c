#include "compiler/dump.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/os.h"
#include "compiler/compiler.h"
#include "passes/pass.h"
#include "runtime/file.h"

static bool is_dump_name(const char *name) {
  if (!strcmp(name, "tiling.txt") || !strcmp(name, "commands.txt")) return true;
  size_t digits = strspn(name, "0123456789");
  const char *suffix = strrchr(name, '.');
  if (digits < 2 || name[digits] != '-' || !suffix) return false;
  if (strcmp(suffix, ".txt") != 0 && strcmp(suffix, ".onnx") != 0) return false;
  char step[128];
  const char *start = name + digits + 1;
  snprintf(step, sizeof step, "%.*s", (int)(suffix - start), start);
  return !strcmp(step, "import") || !strcmp(step, "quantize") || nnk_pass_named(step);
}

static nnk_status expect_room_for(const nnk_claims *claims, const char *folder, const char *name,
                                  nnk_diag *diag) {
  if (!is_dump_name(name)) return NNK_OK;
  const char *path = nnk_arena_printf(claims->arena, "%s/%s", folder, name);
  if (!path) return nnk_out_of_memory(diag);
  nnk_status status = nnk_expect_room(claims, path, diag);
  if (status != NNK_OK && diag)
    nnk_describe(diag, status, NULL, "cannot dump into '%s': %s", folder, diag->message);
  return status;
}

nnk_status nnk_expect_room_for_dump(const nnk_claims *claims, const char *folder, nnk_diag *diag) {
  nnk_os_make_folder(folder);  // if that fails and the folder is missing, opening it says so
  nnk_os_folder *entries = nnk_os_open_folder(folder);
  if (!entries)
    return nnk_fail(diag, NNK_IO_ERROR, "cannot dump into '%s': %s", folder, strerror(errno));
  nnk_status status = NNK_OK;
  for (const char *name = nnk_os_next_name(entries); name && status == NNK_OK;
       name = nnk_os_next_name(entries))
    status = expect_room_for(claims, folder, name, diag);
  nnk_os_close_folder(entries);
  for (int64_t i = 0; i < claims->files.count && status == NNK_OK; i++)  // outputs yet to be made
    status = expect_room_for(claims, folder, claims->files.items[i].name, diag);
  return status;
}

static nnk_status spare_model(const nnk_dump *dump, const nnk_graph *graph, nnk_diag *diag) {
  nnk_arena scratch = nnk_arena_make(graph->arena.allocator);
  nnk_claims claims = {&scratch};
  nnk_status status = nnk_claim_model(&claims, &graph->files, diag);
  if (status == NNK_OK) status = nnk_expect_room_for_dump(&claims, dump->folder, diag);
  nnk_arena_release(&scratch);
  return status;
}

nnk_status nnk_dump_text(const nnk_dump *dump, const char *file, const nnk_bytes *text,
                         nnk_diag *diag) {
  if (!dump->folder) return NNK_OK;
  NNK_TRY(nnk_bytes_status(text, diag));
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
  if (!self->graphs) NNK_TRY(spare_model(self, graph, diag));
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
