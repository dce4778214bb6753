/* Exceptions from connectors' functions, which must not fail the user's call. */
#include "calls.h"

PyObject *nb_fetch_error(void) {
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

void nb_restore_error(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

static bool is_from_signal_handler(PyObject *error) {
    PyObject *ask = nb_import("nvtxbridge._messages", "is_from_signal_handler");
    PyObject *answer = ask ? PyObject_CallOneArg(ask, error) : NULL;
    bool is_yes = answer == Py_True;
    Py_XDECREF(ask);
    Py_XDECREF(answer);
    PyErr_Clear();
    return is_yes;
}

bool nb_suppress_error(bool *warned, const char *what) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *error = nb_fetch_error();
    if (is_from_signal_handler(error)) {
        nb_restore_error(error);
        return false;
    }
    if (!__atomic_exchange_n(warned, true, __ATOMIC_RELAXED))
        PySys_FormatStderr("nvtxbridge: %s raised %R; the program goes on\n", what, error);
    Py_DECREF(error);
    return true;
}
