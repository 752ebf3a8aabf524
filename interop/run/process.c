// The device among threads, forks, signals and deaths.
#include "pair.h"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>

static void *make_traffic(void *pd) {
  for (int round = 0; round < 10; round++) check_traffic(pd, 20);
  return NULL;
}

static void threads(void) {
  struct ibv_pd *pd = open_domain();
  pthread_t workers[4];
  for (int n = 0; n < 4; n++) CHECK(!pthread_create(&workers[n], NULL, make_traffic, pd));
  for (int n = 0; n < 4; n++) CHECK(!pthread_join(workers[n], NULL));
  close_domain(pd);
}

static void check_child(pid_t child) {
  int status;
  CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

// The child uses its parent's context, and its own copy of the same address.
static void forks(void) {
  struct ibv_pd *pd = open_domain();
  struct pair pair = make_pair(pd);
  uint64_t *word = (uint64_t *)map_pages(NULL, PAGE);
  struct ibv_mr *parents = register_memory(pd, word, PAGE);
  CHECK(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
  pid_t child = fork();
  if (child == 0) {
    check_write(&pair, register_memory(pd, word, PAGE), word, 1);
    post_write(pair.from, (uintptr_t)word, parents->rkey, 2);
    CHECK(next_completion(pair.cq).status == IBV_WC_SUCCESS && *word == 1);
    CHECK(!munmap(word, PAGE));
    check_traffic(open_domain(), 3);
    _exit(0);
  }
  check_child(child);
  CHECK(*word == 2 && system("true") == 0);
  check_write(&pair, parents, word, 3);
  CHECK(!ibv_dereg_mr(parents));
  destroy_pair(&pair);
}

// By the time the child goes on, its parent and `run` have ended.
static void daemonize(void) {
  struct ibv_pd *pd = open_domain();
  if (fork() != 0) _exit(0);
  sleep(2);
  check_traffic(pd, 3);
}

static _Atomic bool done;

static void *keep_asking(void *context) {
  struct ibv_port_attr port;
  while (!done) CHECK(!ibv_query_port(context, 1, &port));
  return NULL;
}

static void fork_during_command(void) {
  struct ibv_context *context = open_device();
  pthread_t asker;
  CHECK(!pthread_create(&asker, NULL, keep_asking, context));
  for (int round = 0; round < 20; round++) {
    pid_t child = fork();
    if (child == 0) _exit(ibv_query_port(context, 1, &(struct ibv_port_attr){0}));
    check_child(child);
  }
  done = true;
  CHECK(!pthread_join(asker, NULL) && !ibv_close_device(context));
}

static void check_port_through(int fd) {
  struct ib_uverbs_query_port_resp port = {0};
  struct { struct ib_uverbs_cmd_hdr header; uint64_t response, port; } command = {
      {IB_USER_VERBS_CMD_QUERY_PORT, sizeof command / 4, sizeof port / 4}, (uintptr_t)&port, 1};
  CHECK(write(fd, &command, sizeof command) == sizeof command && port.state == IBV_PORT_ACTIVE);
}

static void execs(void) {
  struct ibv_context *context = open_device();
  struct stat status;
  CHECK(dup2(context->cmd_fd, 50) == 50 && !fstat(50, &status) && S_ISCHR(status.st_mode));
  CHECK(!ibv_close_device(context));
  check_port_through(50);
  execl("/proc/self/exe", arguments[0], "after-exec", NULL);
  CHECK(false);
}

// As a daemon does, it then closes everything and fills the numbers with other files.
static void after_exec(void) {
  check_port_through(50);
  closefrom(3);
  for (int fd = 3; fd < 800; fd++) CHECK(open("/dev/null", O_RDONLY) == fd);
  struct ibv_pd *pd = open_domain();
  check_traffic(pd, 3);
  close_domain(pd);
}

static volatile sig_atomic_t alarms;
static int device_fd;

static void on_alarm(int number) {
  (void)number;
  int saved = errno;
  if (++alarms % 4 == 0) check_port_through(device_fd);
  errno = saved;
}

static void *wait_for_event(void *channel) {
  ibv_get_cq_event(channel, &(struct ibv_cq *){0}, &(void *){0});
  CHECK(false);
}

static void signals(void) {
  struct ibv_pd *pd = open_domain();
  device_fd = pd->context->cmd_fd;
  CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
  while (alarms < 200) check_traffic(pd, 5);
  struct pair pair = make_pair(pd);
  CHECK(ibv_get_cq_event(pair.channel, &(struct ibv_cq *){0}, &(void *){0}) == -1 && errno == EINTR);
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
  destroy_pair(&pair);
  close_domain(pd);
}

static void cancellation(void) {
  struct ibv_pd *pd = open_domain();
  struct pair pair = make_pair(pd);
  pthread_t waiter;
  void *result;
  CHECK(!pthread_create(&waiter, NULL, wait_for_event, pair.channel));
  check_traffic(pd, 5);
  CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
  destroy_pair(&pair);
  close_domain(pd);
}

// Prints a QP's number and a key, once that QP is connected to the one given.
static void victim(void) {
  struct pair pair = make_pair(open_domain());
  struct ibv_qp *qp = create_qp(pair.pd, pair.cq);
  struct ibv_mr *mr = register_memory(pair.pd, map_pages(NULL, PAGE), PAGE);
  connect_qp(qp, atoi(arguments[2]));
  printf("%u %u %lu\n", qp->qp_num, mr->rkey, (uintptr_t)mr->addr);
  pause();
}

static void peer_is_killed(void) {
  struct pair pair = make_pair(open_domain());
  struct ibv_qp *qp = create_qp(pair.pd, pair.cq);
  char command[512];
  snprintf(command, sizeof command, "echo $$; exec %s victim %u", arguments[0], qp->qp_num);
  FILE *output = popen(command, "r");
  unsigned pid, number, key;
  uintptr_t address;
  CHECK(fscanf(output, "%u %u %u %lu", &pid, &number, &key, &address) == 4);
  connect_qp(qp, number);
  post_write(qp, address, key, 1);
  CHECK(next_completion(pair.cq).status == IBV_WC_SUCCESS);
  CHECK(!kill(pid, SIGKILL) && WTERMSIG(pclose(output)) == SIGKILL);
  // Opening a file makes the engine look for closed ones first.
  check_traffic(open_domain(), 3);
  post_write(qp, address, key, 2);
  CHECK(next_completion(pair.cq).status == IBV_WC_RETRY_EXC_ERR);
}

static void *expect_channel_error(void *channel) {
  CHECK(ibv_get_cq_event(channel, &(struct ibv_cq *){0}, &(void *){0}) == -1 && errno == EIO);
  return NULL;
}

static void *expect_fatal_event(void *context) {
  struct ibv_async_event event;
  CHECK(!ibv_get_async_event(context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
  CHECK(ibv_get_async_event(context, &event) == -1 && errno == EIO);
  return NULL;
}

static void engine_is_killed(void) {
  struct pair pair = make_pair(open_domain());
  pthread_t first, second;
  CHECK(!pthread_create(&first, NULL, expect_channel_error, pair.channel));
  CHECK(!pthread_create(&second, NULL, expect_fatal_event, pair.pd->context));
  puts("waiting");
  int found;
  while ((found = ibv_poll_cq(pair.cq, 1, &(struct ibv_wc){0})) == 0) continue;
  CHECK(found < 0 && ibv_start_poll(pair.extended, &(struct ibv_poll_cq_attr){0}) == EIO);
  CHECK(!pthread_join(first, NULL) && !pthread_join(second, NULL));
  CHECK(!ibv_alloc_pd(pair.pd->context) && errno == EIO);
}

const struct scenario SCENARIOS[] = {
    {"threads", threads},
    {"forks", forks},
    {"fork-during-command", fork_during_command},
    {"daemonize", daemonize},
    {"execs", execs},
    {"after-exec", after_exec},
    {"signals", signals},
    {"cancellation", cancellation},
    {"victim", victim},
    {"peer-is-killed", peer_is_killed},
    {"engine-is-killed", engine_is_killed},
    {0},
};
