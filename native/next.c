// Finds the functions that our hooks hide.
#include "preload.h"

FIRST_VERSION(dlsym);
FIRST_VERSION(dlerror);

extern struct next __start_verbline_next[] __attribute__((visibility("hidden")));
extern struct next __stop_verbline_next[] __attribute__((visibility("hidden")));

// Gives NULL to a hook that dlsym itself has called, which only `free` must expect.
UNSANITIZED void *find_next(struct next *next) {
  static THREAD_LOCAL volatile bool searching;
  if (searching) return NULL;
  int saved = errno;
  searching = true;
  void *address = dlsym(RTLD_NEXT, next->name);
  searching = false;
  atomic_store_explicit(&next->address, address, memory_order_relaxed);
  errno = saved;
  return address;
}

// dlsym is not safe in a signal handler, so all are found before the program starts.
__attribute__((constructor)) static void find_all(void) {
  bool found = true;
  for (struct next *next = __start_verbline_next; next < __stop_verbline_next; next++) found &= !!next_address(next);
  // An old C library lacks some, and the program must not see that error.
  if (!found) dlerror();
}
