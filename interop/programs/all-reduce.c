// Sums a large array over all ranks, and checks every element.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 18 };

int main(int argc, char **argv) {
  int rank, ranks, length, wrong = 0;
  char host[MPI_MAX_PROCESSOR_NAME];
  long *mine = malloc(COUNT * sizeof *mine), *sums = calloc(COUNT, sizeof *sums);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Get_processor_name(host, &length);
  for (long i = 0; i < COUNT; i++) mine[i] = i << rank;
  MPI_Allreduce(mine, sums, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  for (long i = 0; i < COUNT; i++) wrong += sums[i] != i * ((1 << ranks) - 1);
  printf("rank %d of %d on %s: %d wrong\n", rank, ranks, host, wrong);
  MPI_Finalize();
  return wrong != 0;
}
