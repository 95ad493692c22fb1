/* Host memory in size classes, with a bounded cache of freed regions. Only memory.pyx includes this file, and
 * calls it with the GIL held: that is its lock, and what makes it safe across a fork.
 */
#ifndef GE_HOST_CACHE_H
#define GE_HOST_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "poison.h"

enum {
    GE_HOST_ALIGNMENT = 64,
    GE_HUGE_PAGE = 2 << 20,
    GE_CLASS_BITS = 2, /* four sizes to each power of two, so that at most a fifth of a region is unused */
};

typedef struct ge_link {
    struct ge_link *previous, *next;
} ge_link;

/* A cached region holds its own bookkeeping. Both lists are circular, newest first. */
typedef struct {
    ge_link in_class, by_age;
    size_t capacity;
} ge_region;

static struct {
    size_t limit, bytes;
    ge_link by_age, classes[64 << GE_CLASS_BITS];
} ge_cache;

static inline void ge_link_after(ge_link *head, ge_link *link) {
    *link = (ge_link){head, head->next};
    head->next = head->next->previous = link;
}

static inline void ge_unlink(ge_link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

static inline int ge_log2(size_t size) { return 63 - __builtin_clzll(size); }

/* Rounds `size`, which is below 2^63, up to its class. */
static inline size_t ge_capacity_for(size_t size) {
    if (size <= GE_HOST_ALIGNMENT) return GE_HOST_ALIGNMENT;
    size_t step = (size_t)1 << (ge_log2(size) - GE_CLASS_BITS);
    if (step < GE_HOST_ALIGNMENT) step = GE_HOST_ALIGNMENT;
    return (size + step - 1) & ~(step - 1);
}

static inline ge_link *ge_class_of(size_t capacity) {
    int octave = ge_log2(capacity);
    size_t within = (capacity >> (octave - GE_CLASS_BITS)) - (1 << GE_CLASS_BITS);
    return &ge_cache.classes[((size_t)octave << GE_CLASS_BITS) + within];
}

/* Large regions are mapped directly, so that they start on a huge page and freeing them shrinks the process.
 * AddressSanitizer watches only the heap. */
static inline bool ge_is_mapped(size_t capacity) { return capacity >= GE_HUGE_PAGE && !GE_POISONS; }

static void *ge_system_allocate(size_t capacity) {
    if (!ge_is_mapped(capacity)) return aligned_alloc(GE_HOST_ALIGNMENT, capacity);
    char *mapped = mmap(NULL, capacity + GE_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapped % GE_HUGE_PAGE;
    if (lead) munmap(mapped, lead);
    munmap(mapped + lead + capacity, GE_HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    madvise(mapped + lead, capacity, MADV_HUGEPAGE);
#endif
    return mapped + lead;
}

static void ge_system_free(void *address, size_t capacity) {
    if (ge_is_mapped(capacity)) munmap(address, capacity);
    else free(address);
}

static ge_region *ge_cache_remove(ge_region *region) {
    ge_unlink(&region->in_class);
    ge_unlink(&region->by_age);
    ge_cache.bytes -= region->capacity;
    return region;
}

/* Frees the regions unused for longest until at most `bytes` are cached. */
static void ge_cache_shrink(size_t bytes) {
    while (ge_cache.bytes > bytes) {
        ge_region *oldest = (ge_region *)((char *)ge_cache.by_age.previous - offsetof(ge_region, by_age));
        ge_system_free(ge_cache_remove(oldest), oldest->capacity);
    }
}

/* Returns a region of which `size` bytes will be used, or NULL if the system refuses even with the cache empty. */
static void *ge_cache_take(size_t capacity, size_t size) {
    ge_link *head = ge_class_of(capacity);
    void *address = head->next != head ? ge_cache_remove((ge_region *)head->next) : ge_system_allocate(capacity);
    if (!address) {
        ge_cache_shrink(0);
        if (!(address = ge_system_allocate(capacity))) return NULL;
    }
    ge_poison(address, capacity);
    ge_unpoison(address, size);
    return address;
}

static void ge_cache_give(void *address, size_t capacity) {
    if (capacity > ge_cache.limit) {
        ge_system_free(address, capacity);
        return;
    }
    ge_cache_shrink(ge_cache.limit - capacity);
    ge_region *region = address;
    ge_poison(region, capacity);
    ge_unpoison(region, sizeof *region);
    region->capacity = capacity;
    ge_link_after(ge_class_of(capacity), &region->in_class);
    ge_link_after(&ge_cache.by_age, &region->by_age);
    ge_cache.bytes += capacity;
}

static void ge_cache_init(size_t limit) {
    ge_cache.limit = limit;
    ge_cache.by_age = (ge_link){&ge_cache.by_age, &ge_cache.by_age};
    for (size_t i = 0; i < sizeof ge_cache.classes / sizeof(ge_link); i++)
        ge_cache.classes[i] = (ge_link){&ge_cache.classes[i], &ge_cache.classes[i]};
}

#endif
