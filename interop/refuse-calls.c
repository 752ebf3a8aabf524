// refuse-calls PROGRAM ARGS...: runs a program as many containers do, with name_to_handle_at and openat2 refused.
// Build it with -DFIRST=SYS_... and -DSECOND=SYS_... to refuse two other calls.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef FIRST
#define FIRST SYS_name_to_handle_at
#define SECOND SYS_openat2
#endif

static int refused(long call) { return syscall(call, -1, NULL, NULL, NULL, 0) == -1 && errno == EPERM; }

int main(int argc, char **argv) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FIRST, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SECOND, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (argc < 2) return 2;
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) ||
      !refused(FIRST) || !refused(SECOND)) {
    perror("refuse-calls: the filter is not in force");
    return 125;
  }
  execvp(argv[1], argv + 1);
  perror(argv[1]);
  return 127;
}
