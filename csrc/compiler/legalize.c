// The public face of csrc/vendors.
#include "compiler/compiler.h"
#include "vendors/vendor.h"

nnk_status nnk_legalize(const nnk_graph *graph, const nnk_target *target, const nnk_env *env,
                        nnk_graph **legal, nnk_diag *diag) {
  *legal = NULL;
  nnk_env ours;
  NNK_TRY(NNK_READ_OPTIONS(nnk_env, &ours, env, diag));
  nnk_target rules;
  NNK_TRY(target ? nnk_resolve_target(target, &rules, diag)
                 : nnk_builtin_target("k230", &rules, diag));
  const nnk_vendor *vendor = NULL;
  NNK_TRY(nnk_expect_vendor(&rules, &vendor, diag));
  nnk_graph *copy = NULL;
  NNK_TRY(nnk_graph_clone(graph, true, &copy, diag));
  nnk_status status = vendor->legalize(copy, &(nnk_pass_options){&rules, &ours}, diag);
  if (status == NNK_OK) status = nnk_graph_clone(copy, false, legal, diag);
  nnk_graph_destroy(copy);
  return status;
}
