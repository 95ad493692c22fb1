/* Under AddressSanitizer, marks the parts of our own pools of memory that nothing should touch. */
#ifndef GE_POISON_H
#define GE_POISON_H

#include <stddef.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GE_POISONS = 1 };
static inline void ge_poison(const void *start, size_t size) { __asan_poison_memory_region(start, size); }
static inline void ge_unpoison(const void *start, size_t size) { __asan_unpoison_memory_region(start, size); }
#else
enum { GE_POISONS = 0 };
static inline void ge_poison(const void *start, size_t size) { (void)start, (void)size; }
static inline void ge_unpoison(const void *start, size_t size) { (void)start, (void)size; }
#endif

#endif
