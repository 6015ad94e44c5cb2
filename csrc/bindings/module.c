// The module nnkit._core. python/nnkit/_core.pyi describes it.
#define NNK_PY_IMPORTS_NUMPY
#include "bindings/binding.h"

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "nnkit._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void) {
  static int (*const ADD[])(PyObject *) = {
#define X(name) nnk_py_add_##name,
      NNK_PY_FILES(X)
#undef X
  };
  if (_import_array() < 0) return NULL;
  PyObject *module = PyModule_Create(&MODULE);
  if (module && PyModule_AddStringConstant(module, "VERSION", NNK_VERSION) < 0) Py_CLEAR(module);
  for (size_t i = 0; module && i < NNK_COUNT(ADD); i++)
    if (ADD[i](module) < 0) Py_CLEAR(module);
  return module;
}
