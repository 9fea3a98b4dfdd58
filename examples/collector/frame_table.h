/* Springtail's frame table, as docs/frame-table.md specifies it. Define _GNU_SOURCE first. */

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <link.h>
#endif
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct record { struct record *frame_pointer; uintptr_t return_address; };

struct table {
    char magic[4];
    uint32_t version, size;
    int32_t code;
    uint32_t code_size, function_count, functions, safepoint_count, safepoints, trap_count, traps;
    uint32_t line_count, lines, interface_version;
};
struct function { uint32_t start, size, name, frame_size, frame_kind; };
struct safepoint { uint32_t return_offset, roots, position; };
struct root_set { uint32_t ref_count, stackptr_count, ref_registers, stackptr_registers; int32_t offsets[]; };
struct position { uint32_t file, line, column, function, call; };
struct string { uint32_t length; char text[]; };

static inline const void *follow(const struct table *table, uint32_t link) {
    return (const char *)table + link;
}

static inline const char *string_at(const struct table *table, uint32_t link) {
    return ((const struct string *)follow(table, link))->text;
}

static inline uintptr_t code_of(const struct table *table) {
    return (uintptr_t)table + table->code;
}

static inline int covers(const struct table *table, uintptr_t address) {
    return address - code_of(table) < table->code_size;
}

#ifdef _WIN32

/* The linked table whose code includes `address`, or NULL. A real collector would index them once. */
static inline const void *find_linked_table(uintptr_t address) {
    HMODULE module;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    if (!GetModuleHandleExA(flags, (const char *)address, &module)) return NULL;
    const char *base = (const char *)module;
    const IMAGE_NT_HEADERS *headers = (const void *)(base + ((const IMAGE_DOS_HEADER *)base)->e_lfanew);
    const IMAGE_SECTION_HEADER *section = IMAGE_FIRST_SECTION(headers);
    for (int i = 0; i < headers->FileHeader.NumberOfSections; i++, section++) {
        if (memcmp(section->Name, ".sprtail", 8)) continue;
        const uint32_t *offsets = (const void *)(base + section->VirtualAddress);
        for (size_t at = 0; at < section->Misc.VirtualSize / 4; at++) {
            if (!offsets[at]) continue;
            const struct table *table = (const void *)(base + offsets[at]);
            if (memcmp(table->magic, "SPFT", 4) || table->version != 1) abort();
            if (covers(table, address)) return table;
        }
    }
    return NULL;
}

#else

static const struct { uint32_t name_size, descriptor_size, type; char name[12]; } note_start = {11, 4, 1, "Springtail"};

struct search { uintptr_t address; const struct table *found; };

static inline int search_notes(struct dl_phdr_info *object, size_t size, void *data) {
    struct search *search = data;
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_NOTE) continue;
        const char *notes = (const char *)(object->dlpi_addr + segment->p_vaddr);
        for (size_t at = 0; at + sizeof note_start + 4 <= segment->p_memsz; at += 4) {
            if (memcmp(notes + at, &note_start, sizeof note_start)) continue;
            const char *descriptor = notes + at + sizeof note_start;
            const struct table *table = (const void *)(descriptor + *(const int32_t *)descriptor);
            for (; table->magic[0]; table = follow(table, table->size)) {
                if (memcmp(table->magic, "SPFT", 4) || table->version != 1) abort();
                if (covers(table, search->address)) {
                    search->found = table;
                    return 1;
                }
            }
        }
    }
    return 0;
}

/* The linked table whose code includes `address`, or NULL. A real collector would index them once. */
static inline const void *find_linked_table(uintptr_t address) {
    struct search search = {address, NULL};
    dl_iterate_phdr(search_notes, &search);
    return search.found;
}

#endif

static inline int compare_safepoint(const void *key, const void *element) {
    uint32_t offset = *(const uint32_t *)key, other = ((const struct safepoint *)element)->return_offset;
    return (offset > other) - (offset < other);
}

static inline const struct safepoint *safepoint_at(const struct table *table, uintptr_t return_address) {
    uint32_t offset = return_address - code_of(table);
    return bsearch(&offset, follow(table, table->safepoints), table->safepoint_count, sizeof(struct safepoint),
                   compare_safepoint);
}

static inline int compare_function(const void *key, const void *element) {
    const struct function *function = element;
    uint32_t offset = *(const uint32_t *)key;
    return offset < function->start ? -1 : offset - function->start >= function->size;
}

static inline const struct function *function_at(const struct table *table, uintptr_t address) {
    uint32_t offset = address - code_of(table);
    return bsearch(&offset, follow(table, table->functions), table->function_count, sizeof(struct function),
                   compare_function);
}
