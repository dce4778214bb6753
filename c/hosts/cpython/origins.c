/* Tells the user's own files from installed packages, frameworks and the standard library. */
#include "calls.h"

typedef struct folder {
    nb_origin origin;
    struct folder *next;
    char text[];
} folder;

/* Only ever added to, so threads without the GIL can read it. */
static folder *folders;

static void add_folder(const char *text, size_t length, nb_origin origin) {
    for (const folder *known = NB_LOAD(folders); known; known = known->next)
        if (strncmp(known->text, text, length) == 0 && !known->text[length])
            return;
    folder *added = calloc(1, sizeof *added + length + 1);
    if (!added)
        return;
    added->origin = origin;
    memcpy(added->text, text, length);
    NB_LOCK_TABLES();
    added->next = folders;
    NB_STORE(folders, added);
    NB_UNLOCK_TABLES();
}

PyObject *nb_skip_folder(PyObject *module, PyObject *path) {
    PyObject *bytes = PyUnicode_EncodeFSDefault(path);
    if (!bytes)
        return NULL;
    add_folder(PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes), NB_SKIPPED);
    Py_DECREF(bytes);
    Py_RETURN_NONE;
}

static void add_folder_of(const char *module, const char *attribute, nb_origin origin) {
    PyObject *file = nb_import(module, attribute);
    PyObject *bytes = file && PyUnicode_Check(file) ? PyUnicode_EncodeFSDefault(file) : NULL;
    const char *path = bytes ? PyBytes_AS_STRING(bytes) : "";
    const char *slash = strrchr(path, '/');
    if (slash && slash > path)
        add_folder(path, (size_t)(slash + 1 - path), origin);
    Py_XDECREF(file);
    Py_XDECREF(bytes);
    PyErr_Clear();
}

void nb_find_folders(void) {
    static const char user_scripts[] = "/.local/bin/";
    add_folder(user_scripts, strlen(user_scripts), NB_INSTALLED);
    add_folder_of("sys", "executable", NB_INSTALLED); /* the scripts that packages install */
    add_folder_of("os", "__file__", NB_SKIPPED);
    add_folder_of("nvtxbridge", "__file__", NB_SKIPPED);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_in_packages(const char *path) {
    return strstr(path, "site-packages/") || strstr(path, "dist-packages/");
}

nb_origin nb_origin_of(const char *file) {
    if (starts_with(file, "<frozen "))
        return NB_SKIPPED;
    if (starts_with(file, "<string>") || starts_with(file, "<eval_with_key>")) /* exec, and torch.fx */
        return NB_GENERATED;
    nb_origin origin = is_in_packages(file) ? NB_INSTALLED : NB_USER;
    for (const folder *known = NB_LOAD(folders); known && origin != NB_SKIPPED; known = known->next) {
        const char *found = strstr(file, known->text);
        /* site-packages lies inside the standard library's folder. */
        if (found && !is_in_packages(found + strlen(known->text)))
            origin = known->origin;
    }
    return origin;
}

PyObject *nb_record_of(PyObject *module, PyObject *path) {
    const char *file = PyBytes_AsString(path);
    if (!file)
        return NULL;
    nb_origin origin = nb_origin_of(file);
    if (origin == NB_USER || origin == NB_INSTALLED)
        return PyBytes_FromString(origin == NB_USER ? "source" : "installed");
    Py_RETURN_NONE;
}
