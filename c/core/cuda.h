#ifndef NB_CUDA_H
#define NB_CUDA_H
#include "base/base.h"

enum { CUDA_SUCCESS = 0, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906 };
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };

/* A handle for dlsym, or NULL unless the program has loaded the driver. Never call it under a lock. */
void *nb_cuda_library(void);

/* True, with one warning, while a CUDA graph is being captured: waiting for the device would abort that. */
bool nb_cuda_is_capturing_graph(void);

/* The profiler was asked to start before the program had a CUDA context. */
NB_EXTERN atomic_bool nb_cuda_profiler_pending;
NB_COLD void nb_cuda_retry_profiler(void);
/* In a forked child, which lacks the thread that may hold it. */
void nb_cuda_release_profiler_lock(void);

#endif
