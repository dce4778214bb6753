/* How reports know the bridge's ranges, in any domain (docs/recording.md). Users keep those reports, so these
 * numbers never change. The build hands them to Python. */
#ifndef NB_NVTX_FORMAT_H
#define NB_NVTX_FORMAT_H

/* A range's category is FIRST + PER_FRAMEWORK * framework + kind. */
enum {
    NB_CATEGORY_FIRST = 0x4E42000,
    NB_CATEGORY_RANK = 0x4E41FFF,
    NB_CATEGORIES_PER_FRAMEWORK = 16,
    NB_CATEGORY_COUNT = 1024
};

#endif
