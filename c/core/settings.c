/* The one table of settings. The variables, the Kokkos tool arguments, the command line's flags and every
 * help text come from it. */
#include "core/settings.h"
#include "base/kinds.h"
#include "base/text.h"
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

nb_settings_values nb_settings;

static nb_text trim(nb_text text) {
    while (text.length > 0 && strchr(" \t\r\n", text.at[0]))
        text = nb_skip(text, 1);
    while (text.length > 0 && strchr(" \t\r\n", text.at[text.length - 1]))
        text.length--;
    return text;
}

static int find_word(nb_text text, const char *const *words, size_t count) {
    text = trim(text);
    for (size_t i = 0; i < count; i++)
        if (strlen(words[i]) == text.length && strncasecmp(words[i], text.at, text.length) == 0)
            return (int)i;
    return -1;
}

/* Takes leading digits off the text. Returns 0 if there are none, or too many. */
static uint64_t take_number(nb_text *text) {
    uint64_t number = 0;
    for (; text->length > 0 && nb_is_digit(text->at[0]); *text = nb_skip(*text, 1)) {
        number = number * 10 + (uint64_t)(text->at[0] - '0');
        if (number > UINT32_MAX)
            return 0;
    }
    return number;
}

static const char *replace_string(char **field, const char *value) {
    char *copy = *value ? strdup(value) : NULL;
    if (*value && !copy)
        return "out of memory";
    free(*field);
    *field = copy;
    return NULL;
}

static const char *replace_pattern(regex_t **field, const char *value) {
    regex_t *compiled = NULL;
    const char *fault = *value ? nb_compile_pattern(value, &compiled) : NULL;
    if (!fault) {
        nb_free_pattern(*field);
        *field = compiled;
    }
    return fault;
}

static const char *parse_domain(nb_settings_values *into, const char *value) {
    return replace_string(&into->domain, value);
}

static const char *parse_names(nb_settings_values *into, const char *value) {
    static const char *const words[] = {"short", "full", "raw"};
    int found = find_word(nb_text_of(value), words, NB_COUNT(words));
    if (found < 0)
        return "expected short, full or raw";
    into->names = (nvtxbridge_names)found;
    return NULL;
}

static const char *parse_include(nb_settings_values *into, const char *value) {
    return replace_pattern(&into->include, value);
}

static const char *parse_exclude(nb_settings_values *into, const char *value) {
    return replace_pattern(&into->exclude, value);
}

/* Both lists start with a comma. */
// clang-format off
#define KIND(constant, name, shape, kernel, shown, argb) IF_##shown("," name)
#define IF_BY_DEFAULT(text) text
#define IF_ON_REQUEST(text)
#define IF_ALWAYS(text)
static const char default_events[] =
#include "base/kinds.def"
    ;
#undef IF_ON_REQUEST
#define IF_ON_REQUEST(text) text
static const char all_events[] =
#include "base/kinds.def"
    ;
// clang-format on

static const char *bad_events(void) {
    static char fault[sizeof all_events + 32];
    nb_lock();
    if (!fault[0])
        (void)snprintf(fault, sizeof fault, "expected all, or a list from %s", all_events + 1);
    nb_unlock();
    return fault;
}

static uint32_t kinds_called(nb_text word) {
    static const char *const all[] = {"all"};
    for (unsigned kind = 0; kind < NVTXBRIDGE_KIND_COUNT; kind++)
        if (nb_kinds[kind].shown != NVTXBRIDGE_ALWAYS && find_word(word, &nb_kinds[kind].name, 1) == 0)
            return 1U << kind;
    return find_word(word, all, 1) == 0 ? UINT32_MAX : 0;
}

static const char *parse_events(nb_settings_values *into, const char *value) {
    uint32_t events = 0;
    for (value += strspn(value, ", \t\r\n"); *value; value += strspn(value, ", \t\r\n")) {
        nb_text word = {value, strcspn(value, ", \t\r\n")};
        if (!kinds_called(word))
            return bad_events();
        events |= kinds_called(word);
        value += word.length;
    }
    if (!events)
        return bad_events();
    for (unsigned kind = 0; kind < NVTXBRIDGE_KIND_COUNT; kind++)
        events |= (unsigned)(nb_kinds[kind].shown == NVTXBRIDGE_ALWAYS) << kind;
    into->events = events;
    return NULL;
}

static const char *parse_every(nb_settings_values *into, const char *value) {
    nb_text text = trim(nb_text_of(value));
    uint64_t every = take_number(&text);
    if (every == 0 || text.length > 0)
        return "expected a whole number from 1 to 4294967295";
    into->every = (uint32_t)every;
    return NULL;
}

static const char *parse_switch(bool *field, const char *value) {
    static const char *const words[] = {"0", "1", "false", "true", "off", "on", "no", "yes"};
    int found = find_word(nb_text_of(value), words, NB_COUNT(words));
    if (found < 0)
        return "expected 1/0, true/false, on/off or yes/no";
    *field = found % 2 == 1;
    return NULL;
}

static const char *parse_sync(nb_settings_values *into, const char *value) {
    return parse_switch(&into->sync, value);
}

static const char *parse_sites(nb_settings_values *into, const char *value) {
    return parse_switch(&into->sites, value);
}

static const char *parse_capture(nb_settings_values *into, const char *value) {
    return replace_string(&into->capture, value);
}

static const char *parse_marker(nb_settings_values *into, const char *value) {
    return replace_string(&into->marker, value);
}

static const char *parse_output(nb_settings_values *into, const char *value) {
    return replace_string(&into->output, value);
}

static const char *parse_limit(nb_settings_values *into, const char *value) {
    static const char *const units[] = {"K", "KB", "KiB", "M", "MB", "MiB", "G", "GB", "GiB"};
    nb_text text = trim(nb_text_of(value));
    uint64_t size = take_number(&text);
    int unit = find_word(text, units, NB_COUNT(units));
    if (size == 0 || unit < 0)
        return "expected a size such as 64K, 256M or 2G";
    into->limit = size << (10U * (1U + (unsigned)unit / 3U));
    return NULL;
}

static const struct row {
    nvtxbridge_setting setting;
    const char *(*parse)(nb_settings_values *into, const char *value);
    const char *variables[2];
} table[] = {
    {{"domain", "NAME", "nvtxbridge", "NVTX domain; 'default' is NVTX's own"},
     parse_domain,
     {"NVTXBRIDGE_DOMAIN"}},
    {{"names", "MODE", "short", "short, full (demangled) or raw"}, parse_names, {"NVTXBRIDGE_NAMES"}},
    {{"include", "REGEX", "", "mark only the kernels whose name matches"},
     parse_include,
     {"NVTXBRIDGE_INCLUDE"}},
    {{"exclude", "REGEX", "", "mark no kernel whose name matches"}, parse_exclude, {"NVTXBRIDGE_EXCLUDE"}},
    {{"events", "KINDS", default_events + 1, "kinds to mark; add memory, or give all"},
     parse_events,
     {"NVTXBRIDGE_EVENTS"}},
    {{"every", "N", "1", "mark one launch in every N of each name, starting with the first"},
     parse_every,
     {"NVTXBRIDGE_EVERY"}},
    {{"sync", NULL, "off", "wait for the device, so that a range spans the kernel"},
     parse_sync,
     {"NVTXBRIDGE_SYNC", "KOKKOS_TOOLS_GLOBALFENCES"}},
    {{"sites", "on|off", "on", "record the source line that began each range"},
     parse_sites,
     {"NVTXBRIDGE_SITES"}},
    {{"capture", "NAME", "", "start and stop the CUDA profiler around ranges with this name"},
     parse_capture,
     {"NVTXBRIDGE_CAPTURE"}},
    {{"marker", "NAME", "", "the range or mark that occurs once in each step; by default it is found"},
     parse_marker,
     {"NVTXBRIDGE_MARKER"}},
    {{"output", "DIR", "", "folder for the recording: one file per process"},
     parse_output,
     {"NVTXBRIDGE_OUTPUT"}},
    {{"limit", "SIZE", "256M", "size of a recording's timeline; totals stay exact past it"},
     parse_limit,
     {"NVTXBRIDGE_LIMIT"}},
};

const nvtxbridge_setting *nvtxbridge_setting_at(size_t index) {
    return index < NB_COUNT(table) ? &table[index].setting : NULL;
}

const nvtxbridge_setting *nb_find_setting(const char *name) {
    for (size_t i = 0; name && i < NB_COUNT(table); i++)
        if (strcmp(table[i].setting.name, name) == 0)
            return &table[i].setting;
    return NULL;
}

static bool is_unset(const char *value) {
    return !value || trim(nb_text_of(value)).length == 0;
}

const char *nvtxbridge_check_setting(const char *name, const char *value) {
    const struct row *row = (const struct row *)nb_find_setting(name);
    if (!row)
        return "no such setting";
    if (is_unset(value))
        return NULL;
    nb_settings_values scratch = {0};
    const char *fault = row->parse(&scratch, value);
    free(scratch.domain);
    free(scratch.capture);
    free(scratch.marker);
    free(scratch.output);
    nb_free_pattern(scratch.include);
    nb_free_pattern(scratch.exclude);
    return fault;
}

static void set_or_warn(const struct row *row, const char *spelled, const char *value) {
    const char *fault = row->parse(&nb_settings, value);
    if (fault)
        nb_warn("ignoring %s=%.200s: %s", spelled, value, fault);
}

void nb_set(const nvtxbridge_setting *setting, const char *value) {
    const struct row *row = (const struct row *)setting;
    if (!is_unset(value)) {
        set_or_warn(row, setting->name, value);
        return;
    }
    row->parse(&nb_settings, setting->fallback);
    for (size_t i = 0; i < NB_COUNT(row->variables) && row->variables[i]; i++) {
        value = getenv(row->variables[i]);
        if (!is_unset(value)) {
            set_or_warn(row, row->variables[i], value);
            return;
        }
    }
}

void nb_load_settings(void) {
    for (size_t i = 0; i < NB_COUNT(table); i++)
        nb_set(&table[i].setting, NULL);
}
