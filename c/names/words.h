/* What the words of an identifier say about it. These are the stock words of C++ and GPU code, not the names
 * of any library. */
#ifndef NB_WORDS_H
#define NB_WORDS_H
#include "base/text.h"

/* A number type: Half, BFloat16, float2, cuDoubleComplex. */
bool nb_is_scalar(nb_text identifier);
/* A type that holds, finds or lays out data, or that configures a kernel: TensorInfo, policy_hub, Params. */
bool nb_is_plumbing(nb_text identifier);
/* Plumbing that may carry an operation: transform_iterator, op_wrapper_t. */
bool nb_is_adaptor(nb_text identifier);
/* It could be the name of any kernel or namespace: kernel, Kernel2, gpu_kernel_impl, detail. */
bool nb_is_generic(nb_text identifier);
/* A kernel that only runs the operation that it is given: elementwise_kernel, ForEach. */
bool nb_is_launcher(nb_text identifier);
/* It says that it is an operation: FillFunctor, MaxOps. */
bool nb_is_functor(nb_text identifier);
/* A name that was made for one kernel: dot_product_kernel. */
bool nb_is_kernels_own(nb_text identifier);

#endif
