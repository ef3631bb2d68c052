// Programs that hang, and programs that only compute. The first argument names one.
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#define IS(name) (!strcmp(argv[1], name))
#define SIDE 96

volatile int flag;
volatile double result;
double a[SIDE][SIDE], b[SIDE][SIDE], c[SIDE][SIDE];

static void multiply(void) {
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            for (int k = 0; k < SIDE; k++) c[i][j] += a[i][k] * b[k][j] + 1;
    result = c[1][1];
}

static int compare(const void *one, const void *other) { return *(int *)one - *(int *)other; }

int main(int argc, char **argv) {
    static int numbers[100000];
    pthread_spinlock_t lock;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_spin_init(&lock, 0);

    if (IS("mutex")) for (;;) pthread_mutex_lock(&mutex);
    if (IS("spinlock")) for (;;) pthread_spin_lock(&lock);
    if (IS("flag")) while (!flag);
    if (IS("yield")) while (!flag) sched_yield();
    if (IS("counting")) for (long tries = 0; !flag; tries++) result = tries;
    if (IS("usleep")) while (access("never", F_OK)) usleep(5000);

    if (IS("matrix")) for (;;) multiply();
    if (IS("random")) for (unsigned long x = 1;;) x = x * 6364136223846793005 + 1, result += x >> 63;
    if (IS("series")) for (long n = 1;; n++) result += sin(n) / n;
    if (IS("floats")) for (double x = 0.3;;) result = x = 3.9 * x * (1 - x);
    if (IS("sort")) for (;;) {
        for (int i = 0; i < 100000; i++) numbers[i] = rand();
        qsort(numbers, 100000, sizeof *numbers, compare);
    }
#ifdef WITH_MPI
    int rank, word = 0, is_done = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("mpi_recv") || (IS("mpi_barrier") && rank) || (IS("mpi_one_works") && rank))
        MPI_Recv(&word, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("mpi_barrier")) MPI_Barrier(MPI_COMM_WORLD);
    if (IS("mpi_ssend")) MPI_Ssend(&word, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD);
    if (IS("mpi_test")) {
        MPI_Irecv(&word, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, &request);
        while (!is_done) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    }
    if (IS("mpi_one_works")) for (;;) multiply();
    if (IS("mpi_solver")) for (;;) {
        for (int step = 0; step < 20; step++) multiply();
        MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    if (IS("mpi_only_talks")) for (;;) MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
#endif
    return 2;
}
