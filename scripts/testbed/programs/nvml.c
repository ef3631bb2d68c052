// A stand-in for libnvidia-ml.so.1, with the errors that NVML documents for each call. It has met no GPU.
//
// At each call it reads the file $STAND_IN_GPUS, which has a line for each GPU:
//     busy PERCENT [PID:MIB]...    mig    lost    forbidden    hang    crash
// After `mig` come its slices, as `slice 0 [PID:MIB]...` or `gap`. With no such file, the driver is not loaded.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, LOST = 15 };
typedef struct { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; } Process;

static int is_initialized;
static char line[4096];

static int is(const char *word) { return !strncmp(line, word, strlen(word)); }

// A handle is the number of a line, from 1.
static int find(long handle) {
    FILE *file = fopen(getenv("STAND_IN_GPUS"), "r");
    while (file && handle > 0 && fgets(line, sizeof line, file)) handle--;
    if (file) fclose(file);
    return !is_initialized ? UNINITIALIZED : handle || !file ? INVALID : OK;
}

static int query(long handle) {
    int error = find(handle);
    while (!error && is("hang")) usleep(100000), error = find(handle);
    if (!error && is("crash")) raise(SIGKILL);
    return error ? error : is("lost") ? LOST : OK;
}

static int is_gpu(void) { return !is("slice") && !is("gap"); }

int nvmlInitWithFlags(unsigned flags) {
    is_initialized = !access(getenv("STAND_IN_GPUS"), R_OK);
    return is_initialized ? OK : NO_DRIVER;
}

const char *nvmlErrorString(int error) { return "an error of the stand-in"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 0;
    for (long handle = 1; !find(handle); handle++) *count += is_gpu();
    return is_initialized ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    for (*handle = 1; !find(*handle); ++*handle)
        if (is_gpu() && !index--) return is("forbidden") ? NO_PERMISSION : OK;
    return INVALID;
}

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    int error = find(handle);
    *current = *pending = 1;
    return error ? error : is("mig") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) {
    int error = find(handle);
    *count = is("mig") ? 7 : 0;
    return error;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *slice) {
    for (*slice = handle + 1; !find(*slice) && !is_gpu(); ++*slice)
        if (!index--) return is("gap") ? NOT_FOUND : OK;
    return NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(long handle, unsigned rates[2]) {
    int error = query(handle);
    if (error || !is("busy")) return error ? error : NOT_SUPPORTED;
    rates[0] = rates[1] = atoi(line + strlen("busy"));
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, Process *processes) {
    int error = query(handle);
    unsigned room = *count, pid, mib;
    if (error || is("mig")) return error ? error : NO_PERMISSION;
    *count = 0;
    for (char *word = strtok(line, " "); word; word = strtok(NULL, " "))
        if (sscanf(word, "%u:%u", &pid, &mib) == 2 && ++*count <= room)
            processes[*count - 1] = (Process){pid, (unsigned long long)mib << 20, -1, -1};
    return *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *count, Process *processes) {
    *count = 0;
    return query(handle);
}
