/* Lets the library wait for a Python framework's stream, before it reads device regions. */
#include "calls.h"

static PyObject *waits; /* by the framework's number */

static int raise_again(void *error) {
    nb_restore_error(error);
    return -1;
}

/* A range may end while its call's exception is on its way. And Ctrl-C is likely to arrive during this wait,
 * from where it cannot be raised. */
static void wait_for(uint16_t framework) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *earlier = PyErr_Occurred() ? nb_fetch_error() : NULL;
    PyObject *number = PyLong_FromLong(framework);
    PyObject *wait = number ? PyObject_GetItem(waits, number) : NULL;
    Py_XDECREF(wait ? nb_call_wait(wait, NULL) : NULL);
    if (PyErr_Occurred())
        Py_AddPendingCall(raise_again, nb_fetch_error());
    Py_XDECREF(wait);
    Py_XDECREF(number);
    if (earlier)
        nb_restore_error(earlier);
    PyGILState_Release(state);
}

bool nb_start_device_tables(void) {
    return (waits = PyDict_New()) != NULL;
}

/* add_device_table(address, framework, wait) */
PyObject *nb_add_device_table(PyObject *module, PyObject *arguments) {
    unsigned long long address = 0;
    PyObject *framework = NULL;
    PyObject *wait = NULL;
    if (!PyArg_ParseTuple(arguments, "KO!O", &address, &PyLong_Type, &framework, &wait) ||
        PyDict_SetItem(waits, framework, wait) < 0)
        return NULL;
    nvtxbridge_add_device_table((uintptr_t)address, (uint16_t)PyLong_AsLong(framework), wait_for);
    Py_RETURN_NONE;
}
