/* An NVTX tool that writes each call as a line to the file $NVTX_PROBE_LOG. Without that variable it does
 * nothing, and stands for the cheapest possible tool. */
#define NVTX_NO_IMPL
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int log_file = -1;
static const char *exit_at;
static _Atomic uint64_t last_range;

/* Handles are the strings themselves. */
typedef struct kept {
    struct kept *older;
    char text[];
} kept;
static _Atomic(kept *) newest;

static const char *keep(const char *text) {
    kept *copy = malloc(sizeof *copy + strlen(text) + 1);
    memcpy(copy->text, text, strlen(text) + 1);
    copy->older = atomic_exchange(&newest, copy);
    return copy->text;
}

/* Fields end in a tab and the record in a NUL, which no name holds. */
static void report(const char *call, const char *domain, const nvtxEventAttributes_t *event, uint64_t id) {
    if (log_file < 0)
        return;
    nvtxEventAttributes_t known = event ? *event : (nvtxEventAttributes_t){.message.ascii = ""};
    char head[256];
    int length = snprintf(head, sizeof head, "%d\t%ld\t%s\t%s\t%llu\t%u\t%u\t%llu\t%d\t", getpid(),
                          syscall(SYS_gettid), call, domain ? domain : "default", (unsigned long long)id,
                          known.category, known.color,
                          (unsigned long long)(known.payloadType ? known.payload.ullValue : 0),
                          known.messageType == NVTX_MESSAGE_TYPE_REGISTERED);
    struct iovec parts[] = {{head, (size_t)length},
                            {(char *)known.message.ascii, strlen(known.message.ascii) + 1}};
    if (writev(log_file, parts, 2) < 0)
        abort();
}

static const char *register_string(const char *domain, const char *text) {
    report("register", domain, &(nvtxEventAttributes_t){.message.ascii = text}, 0);
    return keep(text);
}

static void name_category(const char *domain, uint32_t category, const char *name) {
    report("category", domain, &(nvtxEventAttributes_t){.category = category, .message.ascii = name}, 0);
}

static int push(const char *domain, const nvtxEventAttributes_t *event) {
    report("push", domain, event, 0);
    if (exit_at && strcmp(event->message.ascii, exit_at) == 0)
        exit(0); /* as a signal's handler might, at this very point */
    return -1;   /* as nsys answers */
}

static int pop(const char *domain) {
    report("pop", domain, NULL, 0);
    return -1;
}

static void mark(const char *domain, const nvtxEventAttributes_t *event) {
    report("mark", domain, event, 0);
}

static uint64_t start(const char *domain, const nvtxEventAttributes_t *event) {
    uint64_t id = ++last_range;
    report("start", domain, event, id);
    return id;
}

static void end(const char *domain, uint64_t id) {
    report("end", domain, NULL, id);
}

static int push_default(const nvtxEventAttributes_t *event) {
    return push(NULL, event);
}

static int pop_default(void) {
    return pop(NULL);
}

static void mark_default(const nvtxEventAttributes_t *event) {
    mark(NULL, event);
}

static uint64_t start_default(const nvtxEventAttributes_t *event) {
    return start(NULL, event);
}

static void end_default(uint64_t id) {
    end(NULL, id);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    const char *path = getenv("NVTX_PROBE_LOG");
    exit_at = getenv("NVTX_PROBE_EXIT_AT");
    if (log_file < 0 && path)
        log_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
#define HOOK(id, function) *table[NVTX_CBID_##id] = (NvtxFunctionPointer)(function)
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
    HOOK(CORE_RangePushEx, push_default);
    HOOK(CORE_RangePop, pop_default);
    HOOK(CORE_MarkEx, mark_default);
    HOOK(CORE_RangeStartEx, start_default);
    HOOK(CORE_RangeEnd, end_default);
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    HOOK(CORE2_DomainCreateA, keep);
    HOOK(CORE2_DomainRegisterStringA, register_string);
    HOOK(CORE2_DomainNameCategoryA, name_category);
    HOOK(CORE2_DomainRangePushEx, push);
    HOOK(CORE2_DomainRangePop, pop);
    HOOK(CORE2_DomainMarkEx, mark);
    HOOK(CORE2_DomainRangeStartEx, start);
    HOOK(CORE2_DomainRangeEnd, end);
    return 1;
}
