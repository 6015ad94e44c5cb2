// Between the core and Python while a call runs: log lines, progress, Ctrl-C and failures.
#include "base/os.h"
#include "bindings/binding.h"

static const double REPORT_INTERVAL = 0.05;  // seconds

static _Thread_local PyThreadState *dropped;

void nnk_py_drop_gil(void) { dropped = PyEval_SaveThread(); }
void nnk_py_take_gil(void) { PyEval_RestoreThread(dropped); }

static PyObject *attribute_of(const char *module_name, const char *name) {
  PyObject *module = PyImport_ImportModule(module_name);
  PyObject *attribute = module ? PyObject_GetAttrString(module, name) : NULL;
  Py_XDECREF(module);
  return attribute;
}

PyObject *nnk_py_raise(const nnk_diag *diag) {
  if (PyErr_Occurred()) return NULL;
  PyObject *raise = attribute_of("nnkit._errors", "raise_status");
  if (!raise) return NULL;
  Py_XDECREF(PyObject_CallFunction(raise, "iNN", (int)diag->status, nnk_py_text(diag->message),
                                   nnk_py_text(diag->node)));
  Py_DECREF(raise);
  return NULL;
}

static void on_log(void *user, nnk_log_level level, const char *message) {
  const nnk_py_call *call = user;
  long python_level = 10L * (level + 1);
  if (python_level < call->least_level) return;
  nnk_py_take_gil();
  if (!PyErr_Occurred())
    Py_XDECREF(
        PyObject_CallMethod(call->observer, "log", "lN", python_level, nnk_py_text(message)));
  nnk_py_drop_gil();
}

static int on_progress(void *user, const char *task, int64_t done, int64_t total) {
  nnk_py_call *call = user;
  if (nnk_os_seconds() < call->next_report) return 0;
  nnk_py_take_gil();
  if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
    Py_XDECREF(PyObject_CallMethod(call->observer, "progress", "NLL", nnk_py_text(task),
                                   (long long)done, (long long)total));
  bool stop = PyErr_Occurred() != NULL;
  nnk_py_drop_gil();
  if (!stop) call->next_report = nnk_os_seconds() + REPORT_INTERVAL;
  return stop;
}

bool nnk_py_begin(nnk_py_call *call) {
  *call = (nnk_py_call){
      .env = {.size = sizeof(nnk_env), .user = call, .log = on_log, .progress = on_progress},
      .next_report = nnk_os_seconds() + REPORT_INTERVAL};
  PyObject *type = attribute_of("nnkit._observer", "Observer");
  call->observer = type ? PyObject_CallNoArgs(type) : NULL;
  Py_XDECREF(type);
  PyObject *level = call->observer ? PyObject_GetAttrString(call->observer, "level") : NULL;
  if (!level) {
    Py_XDECREF(call->observer);
    return false;
  }
  call->least_level = PyLong_AsLong(level);
  Py_DECREF(level);
  nnk_py_drop_gil();
  return true;
}

bool nnk_py_end(nnk_py_call *call, nnk_status status) {
  nnk_py_take_gil();
  PyObject *type = NULL, *pending = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &pending, &traceback);
  Py_XDECREF(PyObject_CallMethod(call->observer, "close", NULL));
  Py_DECREF(call->observer);
  if (type) PyErr_Restore(type, pending, traceback);
  call->diag.status = status;
  if (status != NNK_OK) nnk_py_raise(&call->diag);
  return status == NNK_OK && !PyErr_Occurred();
}
