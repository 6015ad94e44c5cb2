// Quantizing: its options, its samples, and the scheme that comes of it.
#include "quant/quantize.h"

#include "bindings/quant.h"
#include "quant/observe/part.h"
#include "quant/options.h"

static const char CAPSULE[] = "nnk_quantize_options";

bool nnk_py_point_at(PyObject *arrays, const nnk_port *ports, int64_t count,
                     const void **pointers) {
  nnk_binding *bindings = nnk_py_bindings(arrays, (size_t)count, false);
  bool fit = bindings != NULL;
  for (int64_t i = 0; fit && i < count; i++) {
    pointers[i] = bindings[i].data;
    fit = bindings[i].bytes == nnk_node_bytes(ports[i].node);
    if (!fit) PyErr_Format(PyExc_TypeError, "array %lld has the wrong size", (long long)i);
  }
  PyMem_Free(bindings);
  return fit;
}

PyObject *nnk_py_copies(const void *const *values, const nnk_port *ports, int64_t count) {
  PyObject *copies = PyErr_Occurred() ? NULL : PyList_New(0);
  for (int64_t i = 0; copies && i < count; i++) {
    Py_ssize_t bytes = (Py_ssize_t)nnk_node_bytes(ports[i].node);
    nnk_py_append(&copies, PyByteArray_FromStringAndSize(values[i], bytes));
  }
  return copies;
}

nnk_status nnk_py_hand_back(nnk_diag *diag) {
  bool failed = PyErr_Occurred() != NULL;
  nnk_py_drop_gil();
  return failed ? nnk_fail(diag, NNK_CANCELLED, "a callback failed") : NNK_OK;
}

static nnk_status read_sample(void *user, int64_t index, const void **inputs, nnk_diag *diag) {
  const nnk_py_samples *source = user;
  const nnk_graph *graph = source->graph;
  nnk_py_take_gil();
  PyObject *arrays =
      PyErr_Occurred() ? NULL : PyObject_CallFunction(source->read, "L", (long long)index);
  if (arrays && arrays != Py_None)
    nnk_py_point_at(arrays, graph->inputs.items, graph->inputs.count, inputs);
  Py_XDECREF(arrays);
  return nnk_py_hand_back(diag);
}

nnk_samples nnk_py_samples_from(nnk_py_samples *source, int64_t count) {
  return (nnk_samples){source, source->read == Py_None ? NULL : read_sample, count};
}

typedef struct held_options {
  nnk_quantize_options options;  // first, so that the capsule points at it
  nnk_py_samples source;
  PyObject *metric;
  const int64_t **shapes;
  PyObject *arguments;          // own all that the options point to
  nnk_tensor_choice choices[];  // and then a remedy for each
} held_options;

static nnk_status score_sample(void *user, const void *const *results,
                               const void *const *references, double *score, nnk_diag *diag) {
  const held_options *held = user;
  const nnk_graph *graph = held->source.graph;
  nnk_py_take_gil();
  PyObject *got = nnk_py_copies(results, graph->outputs.items, graph->outputs.count);
  PyObject *want = nnk_py_copies(references, graph->outputs.items, graph->outputs.count);
  PyObject *number = want ? PyObject_CallFunction(held->metric, "OO", got, want) : NULL;
  if (number) *score = PyFloat_AsDouble(number);
  Py_XDECREF(got);
  Py_XDECREF(want);
  Py_XDECREF(number);
  return nnk_py_hand_back(diag);
}

static void release_options(PyObject *capsule) {
  held_options *held = PyCapsule_GetPointer(capsule, CAPSULE);
  Py_DECREF(held->arguments);
  PyMem_Free((void *)held->shapes);
  PyMem_Free(held);
}

// (name, bits, weight_bits, low, high, the bytes of float32 gains or None, remedy)
static bool read_choice(PyObject *row, nnk_tensor_choice *choice, nnk_remedy_choice *remedy) {
  int number = 0;
  PyObject *gains = NULL;
  if (!PyArg_ParseTuple(row, "siiddOi", &choice->name, &choice->bits, &choice->weight_bits,
                        &choice->low, &choice->high, &gains, &number)) {
    return false;
  }
  *remedy = (nnk_remedy_choice)number;
  if (PyBytes_Check(gains)) {
    choice->gains = (const float *)(void *)PyBytes_AsString(gains);
    choice->gain_count = (size_t)PyBytes_Size(gains) / sizeof(float);
  }
  return true;
}

static PyObject *option_table(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  static const char *const TYPES[] = {
      [NNK_OPTION_WORD] = "word", [NNK_OPTION_REAL] = "real", [NNK_OPTION_ON] = "on"};
  PyObject *rows = PyList_New(0);
  for (size_t i = 0; rows && nnk_quant_option_at(i); i++) {
    const nnk_quant_option *option = nnk_quant_option_at(i);
    PyObject *words = PyList_New(0);
    for (const char *const *word = option->words; *word; word++)
      nnk_py_append(&words, nnk_py_text(*word));
    nnk_py_append(&rows, Py_BuildValue("sssNdN", option->name, TYPES[option->type], option->help,
                                       words, option->fallback, nnk_py_text(option->unit)));
  }
  return rows;
}

// `values` has a number, by name, for each option that was given.
static bool set_options(nnk_quantize_options *options, PyObject *values) {
  for (size_t i = 0; nnk_quant_option_at(i); i++) {
    const nnk_quant_option *option = nnk_quant_option_at(i);
    PyObject *given = PyDict_GetItemString(values, option->name);
    if (!given) continue;
    double value = PyFloat_AsDouble(given);
    nnk_diag diag = {0};
    if (PyErr_Occurred() || nnk_set_quant_option(options, option, value, &diag) != NNK_OK)
      return nnk_py_raise(&diag) != NULL;
  }
  return true;
}

static PyObject *quantize_options(PyObject *Py_UNUSED(module), PyObject *args) {
  nnk_quantize_options options = {.size = sizeof options};
  nnk_py_samples source = {0};
  long long count = 0;
  PyObject *values = NULL, *rows = NULL, *metric = NULL;
  if (!PyArg_ParseTuple(args, "O&OLO!O!Odi", nnk_py_graph, &source.graph, &source.read, &count,
                        &PyDict_Type, &values, &PyTuple_Type, &rows, &metric, &options.metric.least,
                        &options.threads) ||
      !set_options(&options, values)) {
    return NULL;
  }
  options.choice_count = (size_t)PyTuple_Size(rows);
  size_t each = sizeof(nnk_tensor_choice) + sizeof(nnk_remedy_choice);
  held_options *held = PyMem_Calloc(1, sizeof *held + options.choice_count * each);
  if (!held) return PyErr_NoMemory();
  held->source = source;
  held->options = options;
  held->options.samples = nnk_py_samples_from(&held->source, count);
  held->options.choices = held->choices;
  nnk_remedy_choice *remedies = (void *)(held->choices + options.choice_count);
  held->options.remedies = remedies;
  held->metric = metric;
  held->shapes =
      (const int64_t **)PyMem_Calloc((size_t)source.graph->inputs.count, sizeof *held->shapes);
  for (int64_t i = 0; held->shapes && i < source.graph->inputs.count; i++)
    held->shapes[i] = source.graph->inputs.items[i].node->shape.dims;
  if (nnk_graph_expect_static(source.graph, NULL) == NNK_OK) held->options.shapes = held->shapes;
  held->options.metric.user = held;
  held->options.metric.score = metric == Py_None ? NULL : score_sample;
  bool valid = true;
  for (size_t i = 0; valid && i < options.choice_count; i++) {
    valid = read_choice(PyTuple_GetItem(rows, i), &held->choices[i], &remedies[i]);
  }
  PyObject *capsule = valid ? PyCapsule_New(held, CAPSULE, release_options) : NULL;
  if (capsule) {
    held->arguments = Py_NewRef(args);
  } else {
    PyMem_Free((void *)held->shapes);
    PyMem_Free(held);
  }
  return capsule;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *args) {
  nnk_graph *graph = NULL, *quantized = NULL;
  nnk_target target;
  PyObject *capsule = NULL;
  if (!PyArg_ParseTuple(args, "O&O&O", nnk_py_graph, &graph, nnk_py_target, &target, &capsule)) {
    return NULL;
  }
  const nnk_quantize_options *options = PyCapsule_GetPointer(capsule, CAPSULE);
  nnk_py_call call;
  if (options && nnk_py_begin(&call) &&
      nnk_py_end(&call, nnk_quantize(graph, options, &target, &call.env, &quantized, &call.diag))) {
    return nnk_py_wrap_graph(quantized, NULL);
  }
  nnk_graph_release(quantized);
  return NULL;
}

static PyObject *scheme(PyObject *Py_UNUSED(module), PyObject *object) {
  nnk_graph *graph = NULL;
  if (!nnk_py_graph(object, (void *)&graph)) return NULL;
  nnk_arena arena = nnk_arena_make(graph->arena.allocator);
  nnk_choices choices = {0};
  nnk_diag diag;
  nnk_status status = nnk_graph_choices(graph, &arena, &choices, &diag);
  PyObject *rows = status == NNK_OK ? PyList_New(0) : nnk_py_raise(&diag);
  for (int64_t i = 0; rows && i < choices.count; i++) {
    const nnk_tensor_choice *c = &choices.items[i].tensor;
    nnk_py_append(&rows, Py_BuildValue("Niiddy#i", nnk_py_text(c->name), c->bits, c->weight_bits,
                                       c->low, c->high, (const char *)c->gains,
                                       (Py_ssize_t)(c->gain_count * sizeof(float)),
                                       (int)choices.items[i].remedy));
  }
  nnk_arena_release(&arena);
  return rows;
}

int nnk_py_add_quantize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"option_table", option_table, METH_NOARGS},
      {"quantize_options", quantize_options, METH_VARARGS},
      {"quantize", quantize, METH_VARARGS},
      {"scheme", scheme, METH_O},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
