/* What the connector sees of Python: the calls of modules, and the moments to sample memory. */
#ifndef NB_HOOKS_H
#define NB_HOOKS_H
#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *nb_hook_modules(PyObject *module, PyObject *arguments);
PyObject *nb_sample_memory(PyObject *module, PyObject *function);
void nb_remove_hooks(void);

#endif
