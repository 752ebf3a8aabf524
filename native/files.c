// Remembers which descriptors we gave out. It takes no lock, so any thread or signal handler may look.
#include "preload.h"

#include <sys/mman.h>

enum { MAX_FILES = 1 << 20 };

static struct file *_Atomic files;
static _Atomic int file_count;

struct file *file_at(int fd) { return fd >= 0 && fd < file_count ? &files[fd] : NULL; }

static bool allocate_table(void) {
  size_t size = MAX_FILES * sizeof(struct file);
  struct file *none = NULL;
  struct file *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (table == MAP_FAILED) return false;
  if (!atomic_compare_exchange_strong(&files, &none, table)) munmap(table, size);
  return true;
}

struct file *remember_file(int fd, enum kind kind) {
  struct stat status;
  if (fd >= MAX_FILES) return fail(EMFILE), NULL;
  if (raw_fstat(fd, &status) < 0 || (files == NULL && !allocate_table())) return NULL;
  struct file *file = &files[fd];
  file->mailbox = NULL;
  file->kind = kind;
  file->inode = status.st_ino;
  int count = file_count;
  while (count <= fd && !atomic_compare_exchange_weak(&file_count, &count, fd + 1)) continue;
  return file;
}

// It searches all entries, and so knows a duplicate too.
enum kind kind_of(const struct stat *status) {
  if (!S_ISFIFO(status->st_mode) && !S_ISSOCK(status->st_mode)) return NOT_OURS;
  for (int fd = 0; fd < file_count; fd++) {
    if (files[fd].inode != status->st_ino) continue;
    enum kind kind = files[fd].kind;
    if ((kind == RDMA_NETLINK) == S_ISSOCK(status->st_mode)) return kind;
  }
  return NOT_OURS;
}

enum kind kind_at(int fd) {
  struct stat status;
  int saved = errno;
  enum kind kind = file_count > 0 && raw_fstat(fd, &status) == 0 ? kind_of(&status) : NOT_OURS;
  errno = saved;
  return kind;
}
