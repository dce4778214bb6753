/* libc's regular expressions, with the two Perl spellings that people type by habit. */
#include "base/text.h"
#include "core/settings.h"
#include <stdlib.h>

enum { PATTERN_BYTES = 4096 }; /* regcomp recurses once for each bracket, and the big stack holds this many */

static const char *copy_bracket(const char *at, nb_builder *out) {
    const char *end = at + 1 + (at[1] == '^');
    end += *end == ']';
    nb_append(out, (nb_text){at, (size_t)(end - at)});
    while (*end && *end != ']') {
        const char *class_end = end[0] == '[' && end[1] == ':' ? strstr(end, ":]") : NULL;
        size_t length = class_end ? (size_t)(class_end + 2 - end) : 1;
        if (end[0] == '\\' && (end[1] == 'd' || end[1] == 'w')) {
            nb_put(out, end[1] == 'd' ? "0-9" : "[:alnum:]_");
            length = 2;
        } else {
            nb_append(out, (nb_text){end, length});
        }
        end += length;
    }
    nb_put(out, *end ? "]" : "");
    return end + (*end != '\0');
}

/* Copies the pattern, with \d and (?: spelled as POSIX does. libc would take \d for a plain d, in silence. */
static const char *translate(const char *at, nb_builder *out) {
    while (*at) {
        nb_text token = {at, at[0] == '\\' && at[1] ? 2 : 1};
        if (*at == '[') {
            at = copy_bracket(at, out);
            continue;
        }
        if (token.length == 2 && nb_is_digit(at[1])) /* (?: would shift their numbers */
            return "back-references are not supported";
        nb_append(out, nb_equals(token, "\\d") ? nb_text_of("[0-9]") : token);
        at += strncmp(at, "(?:", 3) == 0 ? 3 : token.length;
    }
    return out->overflowed ? "the regular expression is too long" : NULL;
}

typedef struct {
    const char *text;
    regex_t *compiled;
    const char *fault;
} compilation;

static void compile(void *context) {
    compilation *job = context;
    char buffer[PATTERN_BYTES];
    nb_builder posix = NB_BUILDER(buffer);
    job->fault = translate(job->text, &posix);
    if (!job->fault && regcomp(job->compiled, buffer, REG_EXTENDED | REG_NOSUB) != 0)
        job->fault = "not a POSIX extended regular expression";
}

const char *nb_compile_pattern(const char *pattern, regex_t **compiled) {
    compilation job = {pattern, malloc(sizeof(regex_t)), "out of memory"};
    if (job.compiled)
        nb_on_big_stack(compile, &job);
    if (job.fault)
        free(job.compiled);
    else
        *compiled = job.compiled;
    return job.fault;
}

void nb_free_pattern(regex_t *compiled) {
    if (compiled)
        regfree(compiled);
    free(compiled);
}

typedef struct {
    const regex_t *compiled;
    const char *text;
    bool found;
} search;

static void run_search(void *context) {
    search *job = context;
    job->found = regexec(job->compiled, job->text, 0, NULL, 0) == 0;
}

bool nb_matches(const regex_t *compiled, const char *text) {
    search job = {compiled, text, false};
    nb_on_big_stack(run_search, &job);
    return job.found;
}
