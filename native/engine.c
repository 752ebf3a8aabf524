// This process's connection to the engine. It is made on first use, and anew after a fork.
// No request waits for anything but the engine, so one connection serves all threads in turn.
#include "preload.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

enum { FIRST_HIGH_DESCRIPTOR = 700 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static uint64_t connection_inode;
static pid_t connection_owner;

union descriptors {
  struct cmsghdr header;
  char space[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
};

int move_aside(int fd) {
  int moved = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_HIGH_DESCRIPTOR);
  if (moved < 0) return fd;
  raw_close(fd);
  return moved;
}

// A program may close every descriptor, and then use our number for something else.
static bool is_connected(void) {
  struct stat status;
  return connection >= 0 && raw_fstat(connection, &status) == 0 && S_ISSOCK(status.st_mode) &&
         status.st_ino == connection_inode;
}

static void complain(const char *text) {
  static bool complained;
  if (complained) return;
  complained = true;
  struct iovec parts[] = {{"verbline: ", 10}, {(char *)text, strlen(text)}, {"\n", 1}};
  syscall(SYS_writev, STDERR_FILENO, parts, 3);
}

// Where process_vm_readv is refused, the engine reaches our memory through the descriptor that comes with this.
static bool send_greeting(int fd, const char *greeting) {
  int memory = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDWR | O_CLOEXEC);
  struct iovec part = {(char *)greeting, strlen(greeting)};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
  union descriptors control = {.space = {0}};
  if (memory >= 0) {
    control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof memory), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &memory, sizeof memory);
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(sizeof memory);
  }
  bool sent = syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL) >= 0;
  if (memory >= 0) raw_close(memory);
  return sent;
}

static bool greet(int fd, const struct settings *run) {
  // An abstract name: it begins with a zero byte.
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  size_t length = strlen(run->socket);
  memcpy(name.sun_path + 1, run->socket, length);
  if (syscall(SYS_connect, fd, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0) {
    complain("The RDMA device is out of reach: its engine has ended, or this process is in another network namespace. "
             "Start the program under a `verbline run` of its own.");
    return false;
  }
  struct ucred peer;
  socklen_t size = sizeof peer;
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid()) {
    complain("The RDMA device belongs to another user. Change user first, and then start `verbline run`.");
    return false;
  }
  // For Yama. Without it, this fails and is not needed.
  prctl(PR_SET_PTRACER, peer.pid, 0, 0, 0);
  char answer[512] = "";
  if (!send_greeting(fd, run->greeting) || syscall(SYS_read, fd, answer, sizeof answer - 1) <= 0) return false;
  if (strncmp(answer, "error ", 6) == 0) complain(answer + 6);
  return strncmp(answer, "ok", 2) == 0;
}

static int connect_engine(void) {
  const struct settings *run = settings();
  if (run == NULL) return fail(ENODEV);
  int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (fd < 0) return -1;
  fd = move_aside(fd);
  struct stat status;
  if (!greet(fd, run) || raw_fstat(fd, &status) < 0) {
    raw_close(fd);
    return fail(EIO);
  }
  connection_inode = status.st_ino;
  connection_owner = getpid();
  connection = fd;
  return 0;
}

static void disconnect(void) {
  if (is_connected()) raw_close(connection);
  connection = -1;
}

static int exchange(const struct request *request, struct reply *reply) {
  // A child made with clone has run no fork handler.
  if (connection_owner != getpid()) disconnect();
  if (!is_connected() && connect_engine() < 0) return -1;
  if (syscall(SYS_sendto, connection, request, sizeof *request, MSG_NOSIGNAL, NULL, 0) < 0) return fail(EIO);
  union descriptors control = {.space = {0}};
  struct iovec part = {reply, offsetof(struct reply, descriptors)};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  long received;
  do received = syscall(SYS_recvmsg, connection, &message, MSG_CMSG_CLOEXEC);
  while (received < 0 && errno == EINTR);
  if (received != (long)part.iov_len) return fail(EIO);
  size_t count = message.msg_controllen == 0 ? 0 : (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
  if (count > MAX_DESCRIPTORS) count = MAX_DESCRIPTORS;
  memcpy(reply->descriptors, CMSG_DATA(&control.header), count * sizeof(int));
  if (message.msg_flags & MSG_CTRUNC) {
    while (count > 0) raw_close(reply->descriptors[--count]);
    return fail(EMFILE);
  }
  return reply->result < 0 ? fail(-reply->result) : reply->result;
}

// Like a system call, it is one step: no handler runs in the middle, and nothing in it is a cancellation point.
int ask_engine(const struct request *request, struct reply *reply) {
  *reply = (struct reply){.descriptors = {-1, -1, -1}};
  int saved = errno;
  uint64_t all = UINT64_MAX, before;
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
  // TSan puts a handler off until the next call that it intercepts, which must not be the one that takes the lock.
  sigprocmask(SIG_BLOCK, NULL, NULL);
  pthread_mutex_lock(&lock);
  int result = exchange(request, reply);
  if (result < 0) saved = errno;
  pthread_mutex_unlock(&lock);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
  errno = saved;
  return result;
}

// The thread that held the lock, if one did, does not exist in the child.
static void leave_parents_connection(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  disconnect();
}

__attribute__((constructor)) static void prepare_for_forks(void) { pthread_atfork(NULL, NULL, leave_parents_connection); }
