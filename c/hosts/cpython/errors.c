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

bool nb_suppress_error(bool *warned, const char *what) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *error = nb_fetch_error();
    PyObject *message = NB_LOAD(*warned)
                            ? Py_NewRef(Py_None)
                            : PyUnicode_FromFormat("%s raised %R; the program goes on", what, error);
    PyObject *contain = message ? nb_import("nvtxbridge._messages", "contain") : NULL;
    Py_XDECREF(contain ? PyObject_CallFunctionObjArgs(contain, error, message, NULL) : NULL);
    PyObject *raised = PyErr_Occurred() ? nb_fetch_error() : NULL;
    /* contain() may also fail by itself, as at the recursion limit. */
    bool is_programs = raised && (raised == error || !PyErr_GivenExceptionMatches(raised, PyExc_Exception));
    Py_XDECREF(contain);
    Py_XDECREF(message);
    Py_DECREF(error);
    if (is_programs) {
        nb_restore_error(raised);
        return false;
    }
    Py_XDECREF(raised);
    NB_STORE(*warned, true);
    return true;
}
