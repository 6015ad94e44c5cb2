// Legalizing and checking for nncase, and cutting out the steps that it fails on.
#include "vendors/nncase/legalize.h"

#include <string.h>

#include "vendors/nncase/scheme/scheme.h"

nnk_status nnk_legalize(const nnk_graph *graph, const nnk_target *target, const nnk_env *env,
                        nnk_graph **legal, nnk_diag *diag) {
  *legal = NULL;
  nnk_env ours;
  NNK_TRY(NNK_READ_OPTIONS(nnk_env, &ours, env, diag));
  nnk_target rules;
  NNK_TRY(target ? nnk_resolve_target(target, &rules, diag)
                 : nnk_builtin_target("k230", &rules, diag));
  nnk_graph *copy = NULL;
  NNK_TRY(nnk_graph_clone(graph, true, &copy, diag));
  nnk_status status = nnk_legalize_graph(copy, &(nnk_pass_options){&rules, &ours}, diag);
  if (status == NNK_OK) status = nnk_graph_clone(copy, false, legal, diag);
  nnk_graph_destroy(copy);
  return status;
}

static void report_faults(const nnk_node *node, nnk_finding_fn *found, void *user) {
  uint32_t faults = nnk_nncase_faults(node);
  for (size_t i = 0; nnk_nncase_rule_at(i); i++) {
    if (!(faults >> i & 1)) continue;
    const nnk_nncase_rule *rule = nnk_nncase_rule_at(i);
    nnk_diag said;  // it adds a full stop, and the inputs
    nnk_describe_at(&said, node, NNK_UNSUPPORTED, "%s %.*s", rule->sentence,
                    (int)strlen(rule->remedy) - 1, rule->remedy);
    found(user, &(nnk_finding){NNK_SEVERITY_WARNING, said.node, rule->name, said.message});
  }
}

nnk_status nnk_check_for_nncase(const nnk_graph *graph, const nnk_target *target,
                                nnk_finding_fn *found, void *user, const nnk_env *env,
                                nnk_diag *diag) {
  nnk_target rules;
  NNK_TRY(nnk_resolve_target(target, &rules, diag));
  if (!rules.has.compiled_by_nncase) return NNK_OK;
  nnk_graph *copy = NULL;
  NNK_TRY(nnk_graph_clone(graph, true, &copy, diag));
  nnk_status status = nnk_fold_layers(copy, &(nnk_pass_options){&rules, env}, diag);
  if (status == NNK_OK) {
    NNK_FOR_NODES(node, copy) report_faults(node, found, user);
  }
  nnk_graph_destroy(copy);
  return status;
}

typedef struct cut {
  NNK_LIST(nnk_node *) inputs, outputs;
  int *reads;  // by node id: how often the steps read it
  bool *inside;
} cut;

static bool find_ports(const nnk_graph *graph, int64_t begin, int64_t end, nnk_arena *arena,
                       cut *c) {
  c->reads = NNK_NEW(arena, int, graph->id_count);
  c->inside = NNK_NEW(arena, bool, graph->id_count);
  if (!c->reads || !c->inside) return false;
  int64_t step = -1;
  NNK_FOR_NODES(node, graph) {
    if (!nnk_is_step(node) || ++step < begin || step >= end) continue;
    c->inside[node->id] = true;
    for (int i = 0; i < node->input_count; i++) c->reads[node->inputs[i]->id]++;
  }
  NNK_FOR_NODES(node, graph) {
    int reads = c->reads[node->id];
    if (c->inside[node->id]) {
      if (reads < node->uses && !NNK_PUSH(arena, &c->outputs, node)) return false;
    } else if (reads > 0 && !nnk_is_known(node) && !NNK_PUSH(arena, &c->inputs, node)) {
      return false;
    }
  }
  return true;
}

nnk_status nnk_extract_steps(const nnk_graph *graph, int64_t begin, int64_t end, nnk_graph **part,
                             nnk_diag *diag) {
  nnk_arena arena = nnk_arena_make(graph->arena.allocator);
  cut c = {0};
  nnk_status status = find_ports(graph, begin, end, &arena, &c)
                          ? nnk_graph_extract(graph, c.inputs.items, (int)c.inputs.count,
                                              c.outputs.items, (int)c.outputs.count, part, diag)
                          : nnk_out_of_memory(diag);
  nnk_arena_release(&arena);
  return status;
}
