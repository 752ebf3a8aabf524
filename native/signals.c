// For `run`'s own process, since Node cannot tell who sent a signal.
#include "preload.h"

#include <signal.h>
#include <sys/prctl.h>

static _Atomic pid_t program;
static _Atomic int early_signal;

static void send_early_signal(void) {
  int number = program > 0 ? atomic_exchange(&early_signal, 0) : 0;
  if (number != 0) kill(program, number);
}

static void forward(int number, siginfo_t *info, void *context) {
  (void)context;
  // The terminal has sent the program its own copy. A hang-up, though, may go to us alone.
  if (info->si_code == SI_KERNEL && number != SIGHUP && program > 0) return;
  int saved = errno;
  if (program > 0) kill(program, number);
  else early_signal = number;
  send_early_signal();
  errno = saved;
}

// Call it with 0 before the program starts, then with its id, and with -1 when it has ended.
EXPORT void verbline_forward_signals(pid_t pid) {
  static const int FORWARDED[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
  struct sigaction action = {.sa_sigaction = forward, .sa_flags = SA_SIGINFO | SA_RESTART};
  if (pid < 0) action = (struct sigaction){.sa_handler = SIG_DFL};
  for (size_t index = 0; index < sizeof FORWARDED / sizeof *FORWARDED; index++) sigaction(FORWARDED[index], &action, NULL);
  program = pid;
  send_early_signal();
}

// Ends this process as the program ended, but leaves no core dump beside the program's.
EXPORT void verbline_end_by_signal(int number) {
  prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
  signal(number, SIG_DFL);
  raise(number);
}
