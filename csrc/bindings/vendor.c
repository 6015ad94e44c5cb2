// Legalizing, and what build_kmodel needs of the core.
#include "vendors/nncase/scheme/scheme.h"

#include "bindings/binding.h"
#include "vendors/nncase/limits.h"

static PyObject *legalize(PyObject *Py_UNUSED(module), PyObject *args) {
  nnk_graph *graph = NULL, *legal = NULL;
  nnk_target target;
  if (!PyArg_ParseTuple(args, "O&O&", nnk_py_graph, &graph, nnk_py_target, &target)) return NULL;
  nnk_py_call call;
  if (nnk_py_begin(&call) &&
      nnk_py_end(&call, nnk_legalize(graph, &target, &call.env, &legal, &call.diag))) {
    return nnk_py_wrap_graph(legal, NULL);
  }
  nnk_graph_release(legal);
  return NULL;
}

static PyObject *job_to_python(const nnk_nncase_job *job) {
  PyObject *rows = PyList_New(0);
  for (int64_t i = 0; rows && i < job->scheme.count; i++) {
    const nnk_scheme_entry *entry = &job->scheme.items[i];
    nnk_py_append(&rows, Py_BuildValue("NsddL", nnk_py_text(entry->name), entry->type, entry->low,
                                       entry->high, (long long)entry->channels));
  }
  return Py_BuildValue("y#N", job->onnx.data, (Py_ssize_t)job->onnx.size, rows);
}

static PyObject *prepare_for_nncase(PyObject *Py_UNUSED(module), PyObject *args) {
  nnk_graph *graph = NULL;
  nnk_target target;
  PyObject *capsule = NULL, *result = NULL;
  if (!PyArg_ParseTuple(args, "O&O&O", nnk_py_graph, &graph, nnk_py_target, &target, &capsule)) {
    return NULL;
  }
  const nnk_quantize_options *options = PyCapsule_GetPointer(capsule, "nnk_quantize_options");
  nnk_nncase_job job = {0};
  nnk_py_call call;
  if (options && nnk_py_begin(&call) &&
      nnk_py_end(&call,
                 nnk_prepare_for_nncase(graph, options, &target, &call.env, &job, &call.diag))) {
    result = job_to_python(&job);
  }
  nnk_nncase_job_release(&job);
  return result;
}

static PyObject *steps(PyObject *Py_UNUSED(module), PyObject *object) {
  nnk_graph *graph = NULL;
  if (!nnk_py_graph(object, (void *)&graph)) return NULL;
  PyObject *rows = PyList_New(0);
  for (const nnk_node *node = graph->first; rows && node; node = node->next) {
    if (!nnk_is_step(node)) continue;
    nnk_diag said;
    nnk_describe_at(&said, node, NNK_UNSUPPORTED, "nncase fails here");
    nnk_py_append(&rows, Py_BuildValue("NN", nnk_py_text(said.node), nnk_py_text(said.message)));
  }
  return rows;
}

static PyObject *extract_steps(PyObject *Py_UNUSED(module), PyObject *args) {
  nnk_graph *graph = NULL, *part = NULL;
  long long begin = 0, end = 0;
  if (!PyArg_ParseTuple(args, "O&LL", nnk_py_graph, &graph, &begin, &end)) return NULL;
  nnk_diag diag;
  if (nnk_extract_steps(graph, begin, end, &part, &diag) != NNK_OK) return nnk_py_raise(&diag);
  return nnk_py_wrap_graph(part, PyTuple_GET_ITEM(args, 0));
}

static PyObject *nncase_rules(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  PyObject *rows = PyList_New(0);
  for (size_t i = 0; rows && nnk_nncase_rule_at(i); i++) {
    const nnk_nncase_rule *rule = nnk_nncase_rule_at(i);
    nnk_py_append(&rows, Py_BuildValue("sssss", rule->name, rule->primitives, rule->sentence,
                                       rule->remedy, rule->evidence));
  }
  return rows;
}

int nnk_py_add_nncase(PyObject *module) {
  static PyMethodDef functions[] = {
      {"legalize", legalize, METH_VARARGS},
      {"prepare_for_nncase", prepare_for_nncase, METH_VARARGS},
      {"steps", steps, METH_O},
      {"extract_steps", extract_steps, METH_VARARGS},
      {"nncase_rules", nncase_rules, METH_NOARGS},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
