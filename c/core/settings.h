#ifndef NB_SETTINGS_H
#define NB_SETTINGS_H
#include "base/base.h"
#include <regex.h>

typedef struct {
    char *domain;
    nvtxbridge_names names;
    regex_t *include;
    regex_t *exclude;
    uint32_t events; /* a bit per kind */
    uint32_t every;
    bool sync;
    bool sites;
    char *capture;
    char *marker;
    char *output;
    uint64_t limit;
} nb_settings_values;

/* Read and written under the lock. */
NB_EXTERN nb_settings_values nb_settings;

const nvtxbridge_setting *nb_find_setting(const char *name);
/* NULL takes the environment's value. Warns of a bad value, which changes nothing. */
void nb_set(const nvtxbridge_setting *setting, const char *value);
void nb_load_settings(void);

/* An extended regular expression. Returns NULL, or what is wrong with it. */
const char *nb_compile_pattern(const char *pattern, regex_t **compiled);
void nb_free_pattern(regex_t *compiled);
bool nb_matches(const regex_t *compiled, const char *text);

#endif
