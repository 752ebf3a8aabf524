// Tells the engine before registered pages are unmapped. Nothing is pinned, so a late remote write would otherwise land
// in whatever is mapped there next.
#include "preload.h"

#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>

// glibc 2.38 would otherwise bind fscanf to a name that older systems lack.
int scan_file(FILE *, const char *, ...) __asm__("fscanf");

// A filter with a bit for each 64 KiB, which wraps around. Bits stay set: a false one costs only a needless request.
enum { GRANULE_SHIFT = 16, FILTER_BITS = 1 << 20 };

static _Atomic uint8_t filter[FILTER_BITS / 8];
// How many ranges this process has registered, ever.
static _Atomic uint64_t pins;
static _Atomic uintptr_t heap_end;
static _Atomic bool glibc_allocates;

extern void *__curbrk __attribute__((weak));
extern void __libc_free(void *) __attribute__((weak));

static uint64_t granules(uint64_t address, uint64_t length) {
  uint64_t count = ((address + length - 1) >> GRANULE_SHIFT) - (address >> GRANULE_SHIFT) + 1;
  return length == 0 ? 0 : count < FILTER_BITS ? count : FILTER_BITS;
}

static bool is_watched(uint64_t address, uint64_t length) {
  if (pins == 0) return false;
  for (uint64_t left = granules(address, length), at = address >> GRANULE_SHIFT; left > 0; left--, at++) {
    if (filter[at % FILTER_BITS / 8] & 1 << at % 8) return true;
  }
  return false;
}

static uintptr_t page_size(void) { return (uintptr_t)getpagesize(); }
static uintptr_t round_up(uintptr_t address) { return (address + page_size() - 1) & -page_size(); }

// Another thread may already have registered new memory there, so it spares all but the first `earlier_pins` ranges.
static void report_past(uintptr_t address, size_t length, uint64_t earlier_pins) {
  // The kernel refuses an address that does not begin a page.
  if (!is_watched(address, length) || address % page_size() != 0) return;
  int saved = errno;
  struct reply reply;
  ask_engine(&(struct request){UNMAPPED, 0, address, round_up(length), earlier_pins}, &reply);
  errno = saved;
}

static void report(uintptr_t address, size_t length) { report_past(address, length, pins); }

HOOK(int, munmap, void *address, size_t length) {
  report((uintptr_t)address, length);
  return NEXT(munmap)(address, length);
}

UNSANITIZED HOOK(void *, mmap, void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  if (flags & MAP_FIXED) report((uintptr_t)address, length);
  int saved = errno;
  void *result = NEXT(mmap)(address, length, protection, flags, fd, offset);
  if (result != MAP_FAILED || flags & MAP_ANONYMOUS || kind_at(fd) != UVERBS) return result;
  errno = saved;
  return map_ring(address, length, protection, flags, fd, offset);
}

EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

// UCX may overwrite the start of the hooks above with a jump to its own, which then make their calls this way.
UNSANITIZED HOOK(long, syscall, long number, ...) {
  long word[6];
  va_list rest;
  va_start(rest, number);
  for (int index = 0; index < 6; index++) word[index] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_munmap || (number == SYS_mmap && word[3] & MAP_FIXED)) report((uintptr_t)word[0], (size_t)word[1]);
  int saved = errno;
  long result = NEXT(syscall)(number, word[0], word[1], word[2], word[3], word[4], word[5]);
  if (number != SYS_mmap || result != -1 || word[3] & MAP_ANONYMOUS || kind_at((int)word[4]) != UVERBS) return result;
  errno = saved;
  return (long)map_ring((void *)word[0], (size_t)word[1], (int)word[2], (int)word[3], (int)word[4], word[5]);
}

// Only afterwards is it known whether the pages moved.
HOOK(void *, mremap, void *address, size_t old_length, size_t new_length, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
  va_end(rest);
  if (flags & MREMAP_FIXED) report((uintptr_t)target, new_length);
  uint64_t earlier_pins = pins;
  void *result = NEXT(mremap)(address, old_length, new_length, flags, target);
  size_t kept = result == address ? round_up(new_length) : 0;
  if (result != MAP_FAILED && kept < old_length) report_past((uintptr_t)address + kept, old_length - kept, earlier_pins);
  return result;
}

// The call does not say how long the segment is.
HOOK(int, shmdt, const void *address) {
  int saved = errno;
  FILE *maps = pins > 0 ? fopen("/proc/self/maps", "re") : NULL;
  if (maps != NULL) {
    uintptr_t start = 0, end = 0;
    while (start < (uintptr_t)address && scan_file(maps, "%lx-%lx%*[^\n]", &start, &end) == 2) continue;
    fclose(maps);
    if (start == (uintptr_t)address) report(start, end - start);
  }
  errno = saved;
  return NEXT(shmdt)(address);
}

// glibc's allocator unmaps without calling any of the above: a large block has a mapping of its own, and the heap shrinks.

struct range {
  uintptr_t start;
  size_t length;
};

// The two words before a block are its distance from the start of its mapping, and its size with flags.
static struct range own_mapping(void *block) {
  enum { IS_MAPPED = 2, FLAGS = 7 };
  if (block == NULL || !glibc_allocates) return (struct range){0};
  const size_t *header = (const size_t *)((uintptr_t)block - 2 * sizeof(size_t));
  if (!(header[1] & IS_MAPPED)) return (struct range){0};
  return (struct range){(uintptr_t)header - header[0], header[0] + (header[1] & ~(size_t)FLAGS)};
}

static uintptr_t current_break(void) { return &__curbrk == NULL ? 0 : round_up((uintptr_t)__curbrk); }

static void check_heap(void) {
  if (pins == 0 || heap_end == current_break()) return;
  uint64_t earlier_pins = pins;
  uintptr_t now = current_break(), before = atomic_exchange(&heap_end, now);
  if (now < before) report_past(now, before - now, earlier_pins);
}

UNSANITIZED HOOK(void, free, void *block) {
  __typeof__(&free) next = NEXT(free);
  if (next == NULL) return;
  if (pins == 0 || block == NULL) return next(block);
  struct range mapping = own_mapping(block);
  report(mapping.start, mapping.length);
  next(block);
  check_heap();
}

UNSANITIZED HOOK(void *, realloc, void *block, size_t size) {
  if (pins == 0) return NEXT(realloc)(block, size);
  uint64_t earlier_pins = pins;
  struct range before = own_mapping(block);
  void *result = NEXT(realloc)(block, size);
  if (result == NULL && size != 0) return NULL;
  struct range after = own_mapping(result);
  size_t kept = after.start == before.start ? after.length : 0;
  if (kept < before.length) report_past(before.start + kept, before.length - kept, earlier_pins);
  check_heap();
  return result;
}

HOOK(int, malloc_trim, size_t padding) {
  int result = NEXT(malloc_trim)(padding);
  check_heap();
  return result;
}

// Adds zero to a word of the page, atomically and in the kernel, which fails where a store would.
static bool is_writable(uintptr_t page) {
  uint32_t unused = 0;
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, page, FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

// It tries only the first and last page for writing, so a region of any size costs the same.
uint64_t watch_memory(uint64_t address, uint64_t length, bool writable) {
  uintptr_t first = address & -page_size(), last = (address + length - 1) & -page_size();
  if (syscall(SYS_msync, first, last - first + 1, MS_ASYNC) < 0) return 0;
  if (writable && !(is_writable(first) && is_writable(last))) return 0;
  for (uint64_t left = granules(address, length), at = address >> GRANULE_SHIFT; left > 0; left--, at++) {
    filter[at % FILTER_BITS / 8] |= (uint8_t)(1 << at % 8);
  }
  glibc_allocates = NEXT(free) == __libc_free;
  check_heap();
  heap_end = current_break();
  return ++pins;
}

// A region belongs to the process that registered it.
static void forget_parents_pins(void) { pins = 0; }

__attribute__((constructor)) static void prepare_for_forks(void) { pthread_atfork(NULL, NULL, forget_parents_pins); }
