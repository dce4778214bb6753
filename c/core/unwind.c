#include "core/unwind.h"
#include "base/text.h"
#include "core/focus.h"
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unwind.h>

typedef struct {
    uintptr_t address; /* to look for */
    struct dl_phdr_info info;
    bool may_be_unloaded;
} module;

typedef struct {
    nb_backtrace *trace;
    nb_builder text;
    uintptr_t position, top;
    unsigned frames_left;
    uintptr_t callee_frame;     /* its lowest address */
    const void *written_module; /* the one whose record is open */
} walk;

static bool contains(const struct dl_phdr_info *info, uintptr_t address) {
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && address - info->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

/* What comes before the loader in the list was loaded with the program, and stays. */
static int match_module(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    module *wanted = context;
    wanted->info = *info;
    wanted->may_be_unloaded |= info->dlpi_addr && info->dlpi_addr == getauxval(AT_BASE);
    return contains(info, wanted->address);
}

static uintptr_t base_of(const struct dl_phdr_info *info) {
    const ElfW(Phdr) *part = info->dlpi_phdr;
    while (part->p_type != PT_LOAD) /* it has one, since it contains an address */
        part++;
    return info->dlpi_addr + part->p_vaddr;
}

static int read_unloads(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(uint32_t *)count = (uint32_t)info->dlpi_subs;
    return 1;
}

uint32_t nb_count_unloads(void) {
    uint32_t count = 0;
    dl_iterate_phdr(read_unloads, &count);
    return count;
}

static size_t padded(size_t size, const ElfW(Phdr) * part) {
    size_t unit = part->p_align == 8 ? 8 : 4;
    return (size + unit - 1) / unit * unit;
}

static nb_text build_id_of(const struct dl_phdr_info *info) {
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr;
        if (part->p_type != PT_NOTE || !contains(info, start))
            continue;
        const char *notes = (const char *)start; // NOLINT(performance-no-int-to-ptr)
        for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= part->p_memsz;) {
            const ElfW(Nhdr) *note = (const void *)(notes + at);
            size_t content = padded(at + sizeof *note + note->n_namesz, part);
            at = padded(content + note->n_descsz, part);
            if (at <= part->p_memsz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
                memcmp(note + 1, "GNU", 4) == 0)
                return (nb_text){notes + content, note->n_descsz};
        }
    }
    return nb_text_of("");
}

static const char *path_of(const struct dl_phdr_info *info) {
    static char program[PATH_MAX];
    static char other[PATH_MAX];
    if (!info->dlpi_name[0])
        return program[0] || realpath("/proc/self/exe", program) ? program : "";
    return info->dlpi_name[0] != '/' && realpath(info->dlpi_name, other) ? other : info->dlpi_name;
}

/* Frames beyond these tell nothing about a launch, and would only multiply the chains. */
static bool is_outermost(const char *path) {
    nb_text name = nb_text_of(basename(path));
    return nb_starts(name, "libc.so") || nb_starts(name, "libpython3") || nb_starts(name, "python3");
}

static void put_hex(nb_builder *out, uintptr_t value, int digits) {
    char text[20];
    (void)snprintf(text, sizeof text, "%0*lx", digits, (unsigned long)value);
    nb_put(out, text);
}

/* False if the chain ends here. */
static bool describe_frame(walk *state, uintptr_t address) {
    enum { MOST_ID_BYTES = 64, ROOM = 256 };
    module found = {.address = address};
    if (!dl_iterate_phdr(match_module, &found))
        return false;
    if (contains(&found.info, (uintptr_t)nb_unwind))
        return true;
    const char *path = path_of(&found.info);
    if (is_outermost(path) || strlen(state->trace->text) + strlen(path) + ROOM > NB_SITE_BYTES)
        return false;
    if (state->written_module != found.info.dlpi_phdr) {
        nb_text id = build_id_of(&found.info);
        nb_put(&state->text, state->written_module ? "\x1enative\x1f" : "native\x1f");
        nb_put(&state->text, path);
        nb_put(&state->text, "\x1f");
        for (size_t i = 0; i < id.length && i < MOST_ID_BYTES; i++)
            put_hex(&state->text, (unsigned char)id.at[i], 2);
        state->written_module = found.info.dlpi_phdr;
    }
    nb_put(&state->text, "\x1f");
    uintptr_t offset = address - base_of(&found.info);
    put_hex(&state->text, offset, 1);
    state->trace->may_be_unloaded |= found.may_be_unloaded;
    state->trace->is_focused |= nb_is_focused_offset(offset);
    return true;
}

/* x86 keeps a return address at the top of the callee's frame. Elsewhere it may be anywhere in that frame,
 * and signed in its high bits. Every word that looks like it is then taken, so the true one is among them. */
static bool find_slots(walk *state, uintptr_t address, uintptr_t low, uintptr_t high) {
    nb_backtrace *trace = state->trace;
    uint32_t before = trace->slot_count;
#ifdef __x86_64__
    low = high - sizeof address;
#endif
    for (uintptr_t at = low; at < high; at += sizeof address) {
        if ((nb_stack_word(at) ^ address) << 16U != 0)
            continue;
        if (trace->slot_count == NB_MOST_SLOTS)
            return false;
        trace->slots[trace->slot_count++] = (nb_stack_slot){at - state->position, nb_stack_word(at)};
    }
    return trace->slot_count > before;
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *context) {
    walk *state = context;
    uintptr_t address = _Unwind_GetIP(frame);
    uintptr_t low = state->callee_frame;
    uintptr_t high = _Unwind_GetCFA(frame);
    if (high <= state->position) /* inside the bridge */
        return _URC_NO_REASON;
    state->callee_frame = high;
    bool goes_on = low < high && high <= state->top && find_slots(state, address, low, high) &&
                   describe_frame(state, address) && --state->frames_left > 0;
    return goes_on ? _URC_NO_REASON : _URC_END_OF_STACK;
}

const nb_backtrace *nb_unwind(uintptr_t position, uintptr_t top, unsigned depth) {
    static nb_backtrace trace;
    trace.slot_count = 0;
    trace.may_be_unloaded = trace.is_focused = false;
    trace.text[0] = '\0';
    _Unwind_Backtrace(visit, &(walk){&trace, NB_BUILDER(trace.text), position, top, depth, position, NULL});
    return &trace;
}
