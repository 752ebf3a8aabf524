// Leads the paths of RDMA devices in /sys and /dev to the tree that `run` made.
#include "preload.h"

#include <dirent.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>

static const char *const OURS[] = {
    "/dev/infiniband",         "/sys/class/infiniband", "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm", "/sys/devices/verbline",
};

// One slash of `folder` matches several of `path`.
static bool lies_in(const char *path, const char *folder) {
  for (; *folder != '\0'; folder++) {
    if (*path++ != *folder) return false;
    while (*folder == '/' && folder[1] != '\0' && *path == '/') path++;
  }
  return *path == '\0' || *path == '/';
}

static const char *under_root(const char *path, path_buffer buffer) {
  const struct settings *run = settings();
  if (run == NULL || strlen(run->root) + strlen(path) >= MAX_PATH_BYTES) return path;
  return strcat(strcpy(buffer, run->root), path);
}

const char *redirect(const char *path, path_buffer buffer) {
  if (path == NULL || path[0] != '/') return path;
  for (size_t index = 0; index < sizeof OURS / sizeof *OURS; index++) {
    if (lies_in(path, OURS[index])) return under_root(path, buffer);
  }
  return path;
}

// Turns a path of the tree back into the one that the program knows.
static char *hide_root(char *path) {
  const struct settings *run = settings();
  size_t length = run == NULL ? 0 : strlen(run->root);
  if (path == NULL || length == 0 || strncmp(path, run->root, length) != 0 || path[length] != '/') return path;
  return memmove(path, path + length, strlen(path + length) + 1);
}

static bool is_file(const struct stat *status, const char *path) {
  struct stat other;
  int saved = errno;
  bool found = syscall(SYS_newfstatat, AT_FDCWD, redirect(path, (path_buffer){0}), &other, 0) == 0;
  errno = saved;
  return found && other.st_ino == status->st_ino && other.st_dev == status->st_dev;
}

// Their rare mode spares other files the comparison.
enum kind placeholder_kind(const struct stat *status) {
  if (status->st_mode != (S_IFREG | S_ISVTX | 0666)) return NOT_OURS;
  if (is_file(status, "/dev/infiniband/uverbs0")) return UVERBS;
  return is_file(status, "/dev/infiniband/rdma_cm") ? RDMA_CM : NOT_OURS;
}

// Swaps a placeholder that was just opened for its device.
static int opened(int fd, int flags, bool redirected) {
  struct stat status;
  if (fd < 0 || !redirected || flags & O_PATH || raw_fstat(fd, &status) < 0) return fd;
  enum kind kind = placeholder_kind(&status);
  if (kind == NOT_OURS) return fd;
  close(fd);
  return open_device(kind, flags);
}

#define UNPACK(...) __VA_ARGS__

#define OPEN_HOOK(name, parameters, arguments)                                                                         \
  HOOK(int, name, UNPACK parameters, ...) {                                                                            \
    va_list rest;                                                                                                      \
    va_start(rest, flags);                                                                                             \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;                      \
    va_end(rest);                                                                                                      \
    path_buffer buffer;                                                                                                \
    path = redirect(path, buffer);                                                                                     \
    return opened(NEXT(name)(UNPACK arguments, mode), flags, path == buffer);                                          \
  }

#define FORTIFIED_OPEN_HOOK(name, parameters, arguments)                                                               \
  HOOK(int, name, UNPACK parameters) {                                                                                 \
    path_buffer buffer;                                                                                                \
    path = redirect(path, buffer);                                                                                     \
    return opened(NEXT(name) arguments, flags, path == buffer);                                                        \
  }

OPEN_HOOK(open, (const char *path, int flags), (path, flags))
OPEN_HOOK(open64, (const char *path, int flags), (path, flags))
OPEN_HOOK(openat, (int at, const char *path, int flags), (at, path, flags))
OPEN_HOOK(openat64, (int at, const char *path, int flags), (at, path, flags))
FORTIFIED_OPEN_HOOK(__open_2, (const char *path, int flags), (path, flags))
FORTIFIED_OPEN_HOOK(__open64_2, (const char *path, int flags), (path, flags))
FORTIFIED_OPEN_HOOK(__openat_2, (int at, const char *path, int flags), (at, path, flags))
FORTIFIED_OPEN_HOOK(__openat64_2, (int at, const char *path, int flags), (at, path, flags))

#define PATH_HOOK(result, name, parameters, arguments)                                                                 \
  HOOK(result, name, UNPACK parameters) {                                                                              \
    path_buffer buffer;                                                                                                \
    path = redirect(path, buffer);                                                                                     \
    return NEXT(name) arguments;                                                                                       \
  }

PATH_HOOK(FILE *, fopen, (const char *path, const char *mode), (path, mode))
PATH_HOOK(FILE *, fopen64, (const char *path, const char *mode), (path, mode))
PATH_HOOK(DIR *, opendir, (const char *path), (path))
PATH_HOOK(int, chdir, (const char *path), (path))
PATH_HOOK(int, access, (const char *path, int mode), (path, mode))
PATH_HOOK(int, eaccess, (const char *path, int mode), (path, mode))
PATH_HOOK(int, euidaccess, (const char *path, int mode), (path, mode))
PATH_HOOK(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
PATH_HOOK(ssize_t, readlink, (const char *path, char *target, size_t size), (path, target, size))
PATH_HOOK(ssize_t, readlinkat, (int at, const char *path, char *target, size_t size), (at, path, target, size))
PATH_HOOK(ssize_t, __readlink_chk, (const char *path, char *target, size_t size, size_t room), (path, target, size, room))
PATH_HOOK(ssize_t, getxattr, (const char *path, const char *key, void *value, size_t size), (path, key, value, size))
PATH_HOOK(ssize_t, lgetxattr, (const char *path, const char *key, void *value, size_t size), (path, key, value, size))
PATH_HOOK(ssize_t, listxattr, (const char *path, char *list, size_t size), (path, list, size))
PATH_HOOK(ssize_t, llistxattr, (const char *path, char *list, size_t size), (path, list, size))
PATH_HOOK(int, scandir,
          (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
           int (*order)(const struct dirent **, const struct dirent **)),
          (path, list, keep, order))
PATH_HOOK(int, scandir64,
          (const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *),
           int (*order)(const struct dirent64 **, const struct dirent64 **)),
          (path, list, keep, order))

#define REALPATH_HOOK(name, parameters, arguments)                                                                     \
  HOOK(char *, name, UNPACK parameters) {                                                                              \
    path_buffer buffer;                                                                                                \
    path = redirect(path, buffer);                                                                                     \
    char *resolved = NEXT(name) arguments;                                                                             \
    return path == buffer ? hide_root(resolved) : resolved;                                                            \
  }

REALPATH_HOOK(realpath, (const char *path, char *target), (path, target))
REALPATH_HOOK(__realpath_chk, (const char *path, char *target, size_t room), (path, target, room))
REALPATH_HOOK(canonicalize_file_name, (const char *path), (path))

#define GLOB_HOOK(name, list_type)                                                                                     \
  HOOK(int, name, const char *pattern, int flags, int (*on_error)(const char *, int), list_type *list) {               \
    path_buffer buffer;                                                                                                \
    pattern = redirect(pattern, buffer);                                                                               \
    int result = NEXT(name)(pattern, flags, on_error, list);                                                           \
    if (result != 0 || pattern != buffer) return result;                                                               \
    char **found = list->gl_pathv + (flags & GLOB_DOOFFS ? list->gl_offs : 0);                                         \
    for (size_t index = 0; index < list->gl_pathc; index++) hide_root(found[index]);                                   \
    return 0;                                                                                                          \
  }

GLOB_HOOK(glob, glob_t)
GLOB_HOOK(glob64, glob64_t)
