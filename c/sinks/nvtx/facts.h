/* What the files of the NVTX sink share. All of it is under the lock. */
#ifndef NB_NVTX_FACTS_H
#define NB_NVTX_FACTS_H
#include <stdint.h>

/* Leaves a fact in the profiler's report as a registered string, which shows on no timeline. */
void nb_leave_fact(const char *topic, const char *key, const char *value);

void nb_name_category(uint32_t category, const char *name);

void nb_leave_captures(void);
void nb_leave_device_regions(void);
void nb_forget_device_facts(void);

#endif
