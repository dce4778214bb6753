/* Reads what it can from a mangled name that the demangler refuses. */
#include "names/names.h"

/* Namespaces and helper types of the libraries, which say nothing about which kernel this is. */
static bool is_noise(nb_text identifier) {
    static const char *const noise[] = {"Kokkos",
                                        "Impl",
                                        "View",
                                        "RangePolicy",
                                        "Cuda",
                                        "OpenMP",
                                        "sycl",
                                        "_V1",
                                        "detail",
                                        "handler",
                                        "queue",
                                        "item",
                                        "nd_item",
                                        "range",
                                        "nd_range",
                                        "accessor",
                                        "vector",
                                        "allocator",
                                        "ParallelFor",
                                        "CombinedFunctorReducer",
                                        "RoundedRangeKernel"};
    return nb_starts(identifier, "_GLOBAL__N") || nb_starts(identifier, "__nv_") ||
           nb_is_one_of(identifier, noise, NB_COUNT(noise));
}

/* Skips one code of the mangling, with any digits in it that are not an identifier's length. */
static nb_text skip_code(nb_text text) {
    size_t length = 1;
    if (text.at[0] == 'S' || text.at[0] == 'T' || text.at[0] == 'E') { /* S3_, T0_, and a lambda's E0_ */
        size_t end = 1;
        while (end < text.length && end < 3 && (nb_is_digit(text.at[end]) || nb_is_capital(text.at[end])))
            end++;
        bool names_follow = nb_starts(nb_skip(text, 1), "3_V1") || nb_starts(nb_skip(text, 1), "12_GLOBAL");
        length = end < text.length && text.at[end] == '_' && !names_follow && !nb_starts(text, "ES") &&
                         !nb_starts(text, "ET")
                     ? end + 1
                     : 1;
    } else if (text.at[0] == 'L' && text.length > 2 && text.at[1] >= 'a') { /* Li42E */
        for (length = 2; length < text.length && (nb_is_digit(text.at[length]) || text.at[length] == 'n');)
            length++;
    }
    return nb_skip(text, length);
}

/* The last identifier of the name that starts the text, outside its template arguments. Each of these
 * capitals opens something that an E closes. */
static nb_text own_identifier(nb_text text) {
    if (!nb_starts(text, "N"))
        return nb_take_source_name(&text);
    nb_text last = {text.at, 0};
    int depth = 0;
    do {
        nb_text identifier = nb_take_source_name(&text);
        if (identifier.length > 0) {
            last = depth == 1 ? identifier : last;
        } else {
            depth += (strchr("NIJLXFZ", text.at[0]) || nb_starts(text, "Ul")) - (text.at[0] == 'E');
            text = skip_code(text);
        }
    } while (depth > 0 && text.length > 0);
    return last;
}

/* The function around a lambda or a local class, which Z introduces. One whose namespace is surely not a
 * library's is preferred to one whose namespace is a back-reference. */
static nb_text find_users_function(nb_text text) {
    nb_text unsure = {text.at, 0};
    for (int tries = 0; text.length > 0 && tries < 64;) {
        if (nb_take_source_name(&text).length > 0)
            continue;
        bool is_local = text.at[0] == 'Z';
        text = skip_code(text);
        if (!is_local)
            continue;
        tries++;
        nb_text rest = text;
        while (rest.length > 0 && strchr("NKRO", rest.at[0]))
            rest = nb_skip(rest, 1);
        nb_text root = nb_take_source_name(&rest);
        nb_text function = own_identifier(text);
        if (root.length > 0 && !is_noise(root))
            return function;
        unsure = unsure.length == 0 && root.length == 0 ? function : unsure;
    }
    return unsure;
}

/* Takes the qualified name off the front of the text, and writes as much of its end as fits. */
static void write_leading_name(nb_text *text, bool with_scopes, nb_builder *out) {
    bool started = false;
    while (text->length > 0) {
        nb_text identifier = nb_take_source_name(text);
        if (identifier.length == 0 && started)
            return;
        if (identifier.length == 0) {
            *text = skip_code(*text);
        } else if (!is_noise(identifier)) {
            if (!with_scopes || out->length + 2 + identifier.length > out->capacity)
                nb_rewind(out, 0);
            nb_put(out, out->length > 0 ? "::" : "");
            nb_append(out, identifier);
            started = true;
        }
    }
}

/* Namespaces are seldom capitalized, and another identifier follows them at once. */
static bool is_scope(nb_text identifier, nb_text rest) {
    return !nb_is_capital(identifier.at[0]) && nb_take_source_name(&rest).length > 0;
}

static void write_later_identifiers(nb_text text, nb_builder *out) {
    const char *separator = "<";
    while (text.length > 0) {
        nb_text identifier = nb_take_source_name(&text);
        if (identifier.length == 0) {
            text = skip_code(text);
        } else if (out->length + 3 + identifier.length > out->capacity) {
            break;
        } else if (!is_noise(identifier) && !is_scope(identifier, text) &&
                   !memmem(out->at, out->length, identifier.at, identifier.length)) {
            nb_put(out, separator);
            nb_append(out, identifier);
            separator = ", ";
        }
    }
    nb_put(out, *separator == ',' ? ">" : "");
}

void nb_salvage(nb_text text, nb_builder *out) {
    char buffer[NB_NAME_BYTES - 8];
    nb_builder name = NB_BUILDER(buffer);
    text = nb_skip(text, nb_starts(text, "_ZTS") ? 4 : nb_starts(text, "_Z") ? 2 : 0);
    nb_text function = find_users_function(text);
    bool has_lambda = memmem(text.at, text.length, "Ul", 2) != NULL;
    write_leading_name(&text, function.length == 0, &name);
    if (function.length > 0) {
        bool is_leading = nb_equals(function, buffer);
        nb_put(&name, is_leading ? "" : "<");
        nb_append(&name, is_leading ? nb_text_of("") : function);
        nb_put(&name, has_lambda ? "::lambda" : "");
        nb_put(&name, is_leading ? "" : ">");
    } else {
        write_later_identifiers(text, &name);
    }
    nb_put(out, name.length > 0 ? buffer : "kernel");
}
