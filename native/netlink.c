// RDMA netlink. The program gets a netlink socket of the family that user space may send on. Its messages to the kernel
// are refused there, and then we send it the engine's answer.
#include "preload.h"

#include <linux/netlink.h>
#include <sys/socket.h>

HOOK(int, socket, int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || settings() == NULL) return NEXT(socket)(domain, type, protocol);
  int fd = NEXT(socket)(domain, type, NETLINK_USERSOCK);
  if (fd >= 0) remember_file(fd, RDMA_NETLINK);
  return fd;
}

static bool was_for_engine(ssize_t result, int fd) {
  return result < 0 && errno == ECONNREFUSED && kind_at(fd) == RDMA_NETLINK;
}

static ssize_t answer(int fd, const void *message, size_t length) {
  char bytes[2048];
  struct sockaddr_nl self;
  struct reply reply;
  if (syscall(SYS_getsockname, fd, &self, &(socklen_t){sizeof self}) < 0) return -1;
  int size = ask_engine(&(struct request){NETLINK, 0, (uintptr_t)message, length, (uintptr_t)bytes}, &reply);
  if (size < 0) return -1;
  self.nl_groups = 0;
  if (size > 0 && syscall(SYS_sendto, fd, bytes, size, 0, &self, sizeof self) < 0) return -1;
  return (ssize_t)length;
}

HOOK(ssize_t, send, int fd, const void *message, size_t length, int flags) {
  ssize_t result = NEXT(send)(fd, message, length, flags);
  return was_for_engine(result, fd) ? answer(fd, message, length) : result;
}

HOOK(ssize_t, sendto, int fd, const void *message, size_t length, int flags, __CONST_SOCKADDR_ARG to, socklen_t size) {
  ssize_t result = NEXT(sendto)(fd, message, length, flags, to, size);
  return was_for_engine(result, fd) ? answer(fd, message, length) : result;
}

HOOK(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags) {
  ssize_t result = NEXT(sendmsg)(fd, message, flags);
  if (!was_for_engine(result, fd) || message->msg_iovlen != 1) return result;
  return answer(fd, message->msg_iov->iov_base, message->msg_iov->iov_len);
}
