/* How reports know the bridge's ranges, in any domain (docs/recording.md). Users keep those reports, so these
 * numbers never change. The build hands them to Python. */
#ifndef NB_NVTX_FORMAT_H
#define NB_NVTX_FORMAT_H

/* A range's category is FIRST + COUNT * site + PER_FRAMEWORK * framework + kind. The name of the category
 * RANK - site spells the site. */
enum {
    NB_CATEGORY_FIRST = 0x4E42000,
    NB_CATEGORY_RANK = 0x4E41FFF,
    NB_CATEGORIES_PER_FRAMEWORK = 16,
    NB_CATEGORY_COUNT = 1024,
    NB_CATEGORY_SITES = 16384,
    NB_CATEGORY_CLOCK = 0x6E420000 /* and those after it; see captures.c */
};

#endif
