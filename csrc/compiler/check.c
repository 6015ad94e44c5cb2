// Everything that stands between a model and a target, in one go.
#include "compiler/compiler.h"
#include "compiler/nncase.h"
#include "runtime/file.h"

typedef struct checker {
  nnk_finding_fn *found;
  void *user;
  int errors;
} checker;

static const char *rule_of(nnk_status status) {
  switch (status) {
    case NNK_UNSUPPORTED:
      return "unsupported";
    case NNK_BAD_INPUT:
      return "input";
    case NNK_IO_ERROR:
      return "file";
    case NNK_INTERNAL:
      return "internal";
    default:
      return "invalid-model";
  }
}

static void report_error(void *user, const nnk_diag *error) {
  checker *self = user;
  self->errors++;
  self->found(self->user, &(nnk_finding){NNK_SEVERITY_ERROR, error->node, rule_of(error->status),
                                         error->message});
}

static void report_fallbacks(const checker *self, const nnk_program *program, nnk_bytes *message) {
  for (size_t i = 0; i < nnk_program_layer_count(program); i++) {
    const nnk_layer_info *layer = nnk_program_layer(program, i);
    if (!*layer->reason) continue;
    message->size = 0;
    nnk_bytes_printf(message, "%s '%s' runs on the host: %s", layer->op, layer->name,
                     layer->reason);
    if (message->failed) return;
    const char *rule = nnk_program_layer_rule(program, i);
    self->found(self->user, &(nnk_finding){NNK_SEVERITY_WARNING, layer->name,
                                           *rule ? rule : "host-only", (char *)message->data});
  }
}

static nnk_status check_graph(const checker *self, nnk_graph *graph, const nnk_target *target,
                              const nnk_env *env, nnk_diag *diag) {
  nnk_compile_options options = {.size = sizeof options, .target = target};
  nnk_program *program = NULL;
  NNK_TRY(nnk_check_for_nncase(graph, target, self->found, self->user, env, diag));
  NNK_TRY(nnk_compile_in_place(graph, &options, env, &program, diag));
  nnk_bytes message = nnk_bytes_make(nnk_allocator_of(env));
  report_fallbacks(self, program, &message);
  nnk_status status = nnk_bytes_status(&message, diag);
  nnk_bytes_release(&message);
  nnk_program_release(program);
  return status;
}

nnk_status nnk_check(const nnk_model *model, const nnk_target *target, nnk_finding_fn *found,
                     void *user, const nnk_env *env, nnk_diag *diag) {
  nnk_env ours;
  NNK_TRY(NNK_READ_OPTIONS(nnk_env, &ours, env, diag));
  checker self = {found, user};
  nnk_import_options import = {.env = &ours, .problem = report_error, .user = &self};
  nnk_diag failure = {0};
  nnk_graph *graph = NULL;
  nnk_status status = nnk_import_model(model, &import, &graph, &failure);
  if (status == NNK_OK && !self.errors) status = check_graph(&self, graph, target, &ours, &failure);
  nnk_graph_release(graph);
  if (status == NNK_NO_MEMORY || status == NNK_CANCELLED)
    return nnk_fail(diag, status, "%s", failure.message);
  if (status != NNK_OK && !self.errors) report_error(&self, &failure);
  return NNK_OK;
}
