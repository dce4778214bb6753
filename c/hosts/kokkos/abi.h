/* The Kokkos Tools callback ABI, as Kokkos 3.4 to 5.x call it. */
#ifndef NB_KOKKOS_ABI_H
#define NB_KOKKOS_ABI_H
#include "base/base.h"

typedef struct {
    char name[64]; /* may lack its NUL */
} kokkos_space;

typedef struct {
    bool requires_global_fencing;
    bool padding[255];
} kokkos_tool_settings;

typedef struct {
    void (*fence)(uint32_t device);
    void (*padding[31])(void);
} kokkos_interface;

/* X(name, parameters) for each callback, which is exported as kokkosp_<name>. */
#define KOKKOS_CALLBACKS(X)                                                                                  \
    X(init_library, (int load_order, uint64_t version, uint32_t device_count, void *devices))                \
    X(finalize_library, (void))                                                                              \
    X(parse_args, (int count, char **arguments))                                                             \
    X(print_help, (char *program))                                                                           \
    X(declare_metadata, (const char *key, const char *value))                                                \
    X(request_tool_settings, (uint32_t count, kokkos_tool_settings *settings))                               \
    X(provide_tool_programming_interface, (uint32_t count, kokkos_interface interface))                      \
    X(begin_parallel_for, (const char *label, uint32_t device, uint64_t *id))                                \
    X(begin_parallel_reduce, (const char *label, uint32_t device, uint64_t *id))                             \
    X(begin_parallel_scan, (const char *label, uint32_t device, uint64_t *id))                               \
    X(begin_fence, (const char *label, uint32_t device, uint64_t *id))                                       \
    X(end_parallel_for, (uint64_t id))                                                                       \
    X(end_parallel_reduce, (uint64_t id))                                                                    \
    X(end_parallel_scan, (uint64_t id))                                                                      \
    X(end_fence, (uint64_t id))                                                                              \
    X(push_profile_region, (const char *label))                                                              \
    X(pop_profile_region, (void))                                                                            \
    X(profile_event, (const char *label))                                                                    \
    X(create_profile_section, (const char *label, uint32_t *id))                                             \
    X(start_profile_section, (uint32_t id))                                                                  \
    X(stop_profile_section, (uint32_t id))                                                                   \
    X(destroy_profile_section, (uint32_t id))                                                                \
    X(allocate_data, (kokkos_space space, const char *label, const void *address, uint64_t bytes))           \
    X(deallocate_data, (kokkos_space space, const char *label, const void *address, uint64_t bytes))         \
    X(begin_deep_copy, (kokkos_space to_space, const char *to_label, const void *to,                         \
                        kokkos_space from_space, const char *from_label, const void *from, uint64_t bytes))  \
    X(end_deep_copy, (void))                                                                                 \
    X(dual_view_sync, (const char *label, const void *address, bool on_device))                              \
    X(dual_view_modify, (const char *label, const void *address, bool on_device))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define KOKKOS_DECLARE(name, parameters) NB_EXPORT void kokkosp_##name parameters;
KOKKOS_CALLBACKS(KOKKOS_DECLARE)

#define KOKKOS_POINTER(name, parameters) void(*name) parameters;
typedef struct {
    KOKKOS_CALLBACKS(KOKKOS_POINTER)
} kokkos_tool;
// NOLINTEND(bugprone-macro-parentheses)

#endif
