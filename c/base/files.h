/* What the files that the library writes have in common. */
#ifndef NB_FILES_H
#define NB_FILES_H
#include "base/base.h"

enum { NB_STEM_BYTES = 256 };

/* A name without a suffix, which no other process has. */
void nb_name_file(char stem[NB_STEM_BYTES], const char *run, int32_t rank);

/* Reserves the blocks first: a store into a hole on a full disk would raise SIGBUS. Returns an errno. */
int nb_map_new_bytes(int descriptor, size_t offset, size_t size, void **mapping);

#endif
