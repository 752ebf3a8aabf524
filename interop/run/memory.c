// Regions whose memory goes away, and very many or very large ones.
#include "pair.h"

#include <malloc.h>
#include <sys/shm.h>

enum { LARGE = 1 << 20 };

static struct ibv_pd *pd;

// Something new now lies at `target`, and a write with the old key must not reach it.
static void check_refused(struct ibv_mr *mr, uintptr_t target) {
  struct pair pair = make_pair(pd);
  uint64_t before = *(volatile uint64_t *)target;
  post_write(pair.from, target, mr->rkey, 42);
  CHECK(next_completion(pair.cq).status != IBV_WC_SUCCESS && *(volatile uint64_t *)target == before);
  destroy_pair(&pair);
}

static void check_accepted(struct ibv_mr *mr, uintptr_t target) {
  struct pair pair = make_pair(pd);
  check_write(&pair, mr, (void *)target, 43);
  destroy_pair(&pair);
}

static void refill(uintptr_t address) { map_pages((void *)(address & -PAGE), PAGE); }

static void unmapping(void) {
  pd = open_domain();
  char *pages = map_pages(NULL, 4 * PAGE);
  uintptr_t at = (uintptr_t)pages;
  struct ibv_mr *mr = register_memory(pd, pages, 4 * PAGE);
  CHECK(!munmap(pages + PAGE, 1));
  refill(at + PAGE);
  check_refused(mr, at + 2 * PAGE - 8);
  CHECK(mmap(pages + 2 * PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
  check_refused(mr, at + 2 * PAGE);
  CHECK(mremap(pages + 3 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(NULL, PAGE)) != MAP_FAILED);
  refill(at + 3 * PAGE);
  check_refused(mr, at + 3 * PAGE);
  check_accepted(mr, at);
  check_accepted(register_memory(pd, pages, 4 * PAGE), at + PAGE);

  int segment = shmget(IPC_PRIVATE, LARGE, 0600);
  pages = shmat(segment, NULL, 0);
  CHECK(!shmctl(segment, IPC_RMID, NULL));
  at = (uintptr_t)pages + LARGE / 2;
  mr = register_memory(pd, (void *)at, PAGE);
  CHECK(!shmdt(pages));
  refill(at);
  check_refused(mr, at);
}

static void freeing(void) {
  pd = open_domain();
  CHECK(mallopt(M_MMAP_THRESHOLD, LARGE));
  char *block = malloc(2 * LARGE);
  volatile uintptr_t at = (uintptr_t)block + LARGE;
  struct ibv_mr *mr = register_memory(pd, block, 2 * LARGE);
  free(block);
  refill(at);
  check_refused(mr, at);

  block = malloc(4 * LARGE);
  at = (uintptr_t)block;
  mr = register_memory(pd, block, 4 * LARGE);
  CHECK((uintptr_t)realloc(block, 2 * LARGE) == at);
  refill(at + 3 * LARGE);
  check_refused(mr, at + 3 * LARGE);
  check_accepted(mr, at + LARGE);

  // The heap shrinks, and grows again. The gap keeps libibverbs' own blocks from lying above ours.
  void *volatile gap = malloc(LARGE / 4);
  block = malloc(LARGE - PAGE);
  free(gap);
  at = (uintptr_t)block + LARGE / 2;
  mr = register_memory(pd, block, LARGE - PAGE);
  free(block);
  CHECK((uintptr_t)sbrk(0) < at);
  block = malloc(LARGE - PAGE);
  CHECK((uintptr_t)block < at && at < (uintptr_t)block + LARGE - 2 * PAGE);
  check_refused(mr, at);

  // A registration cache keeps the region of a block that stays mapped.
  block = malloc(64);
  at = (uintptr_t)block;
  mr = register_memory(pd, block, 64);
  free(block);
  CHECK((uintptr_t)malloc(64) == at);
  check_accepted(mr, at);
}

// One thread's realloc gives up addresses that another maps and registers at once. The new region must work.
static void *move_and_register(void *unused) {
  struct pair pair = make_pair(pd);
  for (int round = 1; round <= 300; round++) {
    char *block = malloc(2 * LARGE);
    struct ibv_mr *mr = register_memory(pd, block, 2 * LARGE);
    check_write(&pair, mr, block, round);
    CHECK(!ibv_dereg_mr(mr));
    free(realloc(block, 8 * LARGE));
  }
  return unused;
}

static void reused_addresses(void) {
  pd = open_domain();
  CHECK(mallopt(M_MMAP_THRESHOLD, LARGE));
  pthread_t workers[6];
  for (int n = 0; n < 6; n++) CHECK(!pthread_create(&workers[n], NULL, move_and_register, NULL));
  for (int n = 0; n < 6; n++) CHECK(!pthread_join(workers[n], NULL));
}

static void on_demand(void) {
  pd = open_domain();
  char *page = map_pages(NULL, PAGE);
  struct ibv_mr *mr = ibv_reg_mr(pd, page, PAGE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
  struct ibv_mr *everything = ibv_reg_mr(pd, NULL, SIZE_MAX, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
  CHECK(mr && everything && register_memory(pd, page, PAGE) && !munmap(page, PAGE));
  refill((uintptr_t)page);
  check_accepted(mr, (uintptr_t)page);
  check_accepted(everything, (uintptr_t)page + 8);
}

// These two then wait, so that the test can weigh them and the engine.

static void many_objects(void) {
  pd = open_domain();
  static struct ibv_mr *regions[10000];
  char *pages = map_pages(NULL, 10000 * PAGE);
  for (int n = 0; n < 10000; n++) regions[n] = register_memory(pd, pages + n * PAGE, PAGE);
  for (int n = 0; n < 500; n++) {
    struct pair pair = make_pair(pd);
    check_write(&pair, regions[n * 20], regions[n * 20]->addr, n + 1);
  }
  printf("ready %d\n", getpid());
  pause();
}

static void huge_region(void) {
  pd = open_domain();
  size_t length = 10ull << 30;
  char *pages = map_pages(NULL, length);
  check_accepted(register_memory(pd, pages, length), (uintptr_t)pages + length - 8);
  printf("ready %d\n", getpid());
  pause();
}

const struct scenario SCENARIOS[] = {
    {"unmapping", unmapping},
    {"freeing", freeing},
    {"reused-addresses", reused_addresses},
    {"on-demand", on_demand},
    {"many-objects", many_objects},
    {"huge-region", huge_region},
    {0},
};
