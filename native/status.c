// Every spelling of stat. Our placeholders and open device files show as character devices.
#include "preload.h"

#include <sys/sysmacros.h>

// As in src/uverbs/device-tree.ts.
#define UVERBS_DEVICE makedev(231, 192)
#define RDMA_CM_DEVICE makedev(10, 121)

static bool disguise(struct stat *status) {
  enum kind kind = kind_of(status) ?: placeholder_kind(status);
  if (kind != UVERBS && kind != RDMA_CM) return false;
  status->st_mode = S_IFCHR | 0666;
  status->st_rdev = kind == UVERBS ? UVERBS_DEVICE : RDMA_CM_DEVICE;
  return true;
}

// On 64-bit systems, stat64 is stat under another name.
static int finish(int result, void *status) {
  if (result == 0) disguise(status);
  return result;
}

#define UNPACK(...) __VA_ARGS__

#define PATH_STAT_HOOK(name, parameters, arguments)                                                                    \
  HOOK(int, name, UNPACK parameters) {                                                                                 \
    path_buffer buffer;                                                                                                \
    path = redirect(path, buffer);                                                                                     \
    return finish(NEXT(name) arguments, status);                                                                       \
  }

// Before glibc 2.33, programs call the names with an x.
#define STAT_HOOKS(suffix)                                                                                             \
  PATH_STAT_HOOK(stat##suffix, (const char *path, struct stat##suffix *status), (path, status))                        \
  PATH_STAT_HOOK(lstat##suffix, (const char *path, struct stat##suffix *status), (path, status))                       \
  PATH_STAT_HOOK(fstatat##suffix, (int at, const char *path, struct stat##suffix *status, int flags),                  \
                 (at, path, status, flags))                                                                            \
  PATH_STAT_HOOK(__xstat##suffix, (int version, const char *path, struct stat##suffix *status),                        \
                 (version, path, status))                                                                              \
  PATH_STAT_HOOK(__lxstat##suffix, (int version, const char *path, struct stat##suffix *status),                       \
                 (version, path, status))                                                                              \
  PATH_STAT_HOOK(__fxstatat##suffix, (int version, int at, const char *path, struct stat##suffix *status, int flags),  \
                 (version, at, path, status, flags))                                                                   \
  HOOK(int, fstat##suffix, int fd, struct stat##suffix *status) {                                                      \
    return finish(NEXT(fstat##suffix)(fd, status), status);                                                            \
  }                                                                                                                    \
  HOOK(int, __fxstat##suffix, int version, int fd, struct stat##suffix *status) {                                      \
    return finish(NEXT(__fxstat##suffix)(version, fd, status), status);                                                \
  }

STAT_HOOKS()
STAT_HOOKS(64)

HOOK(int, statx, int at, const char *path, int flags, unsigned mask, struct statx *status) {
  path_buffer buffer;
  int result = NEXT(statx)(at, redirect(path, buffer), flags, mask, status);
  if (result != 0) return result;
  struct stat plain = {.st_mode = status->stx_mode, .st_ino = status->stx_ino};
  plain.st_dev = makedev(status->stx_dev_major, status->stx_dev_minor);
  if (disguise(&plain)) {
    status->stx_mode = (uint16_t)plain.st_mode;
    status->stx_rdev_major = major(plain.st_rdev);
    status->stx_rdev_minor = minor(plain.st_rdev);
  }
  return 0;
}
