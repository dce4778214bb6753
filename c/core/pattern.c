/* libc's regular expressions, kept from the patterns that would exhaust the host's memory or time. */
#include "core/settings.h"
#include "base/text.h"
#include <stdlib.h>

enum { PATTERN_BYTES = 4096, GROUP_DEPTH = 16, EXPANDED_ATOMS = 4096, ANCHORS = 64 };

static const char too_complex[] = "the regular expression is too long or repeats too much";

typedef struct {
    size_t atoms;  /* after regcomp has written out every repetition */
    bool optional; /* matches the empty text */
} piece;

typedef struct {
    size_t atoms;
    bool earlier_branch_optional;
    bool branch_optional; /* so far, leaving out `last` */
    piece last;
} group;

static const group empty_group = {.branch_optional = true, .last = {.optional = true}};

static void add_piece(group *open, piece next) {
    open->atoms += open->last.atoms;
    open->branch_optional &= open->last.optional;
    open->last = next;
}

static piece close_group(group *open) {
    add_piece(open, empty_group.last);
    return (piece){open->atoms + 1, open->earlier_branch_optional || open->branch_optional};
}

/* Reads *, +, ? or {m,n}. Repeating what may be empty makes regcomp take exponential time. */
static const char *repeat(piece *last, const char *at, const char **fault) {
    size_t least = *at == '+';
    size_t copies = 1 + least;
    const char *end = at + 1;
    if (*at == '{') {
        char *rest = NULL;
        least = copies = strtoul(end, &rest, 10);
        if (*rest == ',')
            copies = strtoul(rest + 1, &rest, 10);
        copies = copies > least ? copies : least + 1;
        end = rest + (*rest == '}');
    }
    if (last->optional && last->atoms > 0 && *at != '?')
        *fault = "the regular expression repeats something that can be empty";
    if (least > EXPANDED_ATOMS || copies > EXPANDED_ATOMS / 16)
        *fault = too_complex;
    *last = (piece){last->atoms * copies, last->optional || least == 0};
    return end;
}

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

/* Copies the pattern, with Perl's \d and (?: spelled as POSIX does, and measures it on the way. */
static const char *translate(const char *at, nb_builder *out) {
    group groups[GROUP_DEPTH] = {empty_group};
    group *open = groups;
    size_t anchors = 0;
    const char *fault = NULL;
    while (*at && !fault) {
        nb_text token = {at, at[0] == '\\' && at[1] ? 2 : 1};
        const char *next = at + token.length;
        if (*at == '[') {
            next = copy_bracket(at, out);
            token.length = 0;
            add_piece(open, (piece){1, false});
        } else if (*at == '(') {
            if (open == &groups[GROUP_DEPTH - 1])
                return too_complex;
            *++open = empty_group;
            next += strncmp(next, "?:", 2) == 0 ? 2 : 0;
        } else if (*at == ')' && open > groups) {
            piece whole = close_group(open--);
            add_piece(open, whole);
        } else if (*at == '|') {
            open->earlier_branch_optional = close_group(open).optional;
            open->branch_optional = true;
        } else if (strchr("*+?{", *at)) {
            next = repeat(&open->last, at, &fault);
            token.length = (size_t)(next - at);
        } else if (token.length == 2 && nb_is_digit(at[1])) {
            fault = "back-references are not supported";
        } else {
            bool anchor = token.length == 2 ? strchr("bB<>`'", at[1]) != NULL : *at == '^' || *at == '$';
            /* Anchors that can follow one another multiply regcomp's work too. */
            anchors += anchor && open->last.optional && open->last.atoms > 0 ? ANCHORS / 4 : 0;
            add_piece(open, (piece){1, anchor});
            token = nb_equals(token, "\\d") ? nb_text_of("[0-9]") : token;
        }
        nb_append(out, token);
        if (open->atoms + open->last.atoms > EXPANDED_ATOMS || anchors > ANCHORS || out->overflowed)
            return too_complex;
        at = next;
    }
    return fault;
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
