/* Runs the blocks of a kernel on the host, each thread as a fiber, and stands in for libcuda's entry point.
 *
 * One warp runs as far as it can before the next begins, and every other block takes its threads in reverse, so a
 * missing barrier shows. Kernels are built with the compiler's address and alignment checks, which end up here.
 */
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MAX_THREADS = 256, MAX_SHARED = 48 << 10, MAX_COPIES = 256, STACK = 256 << 10 };
enum { ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719 }; /* CUresult */
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
__attribute__((aligned(128))) char tiles[4 * MAX_SHARED];

/* Device memory, and for each of its bytes whether it is allocated. */
char *memory, *is_allocated;
uint64_t memory_size;

static struct Thread {
    jmp_buf place;
    enum State state;
    uint64_t offered;
    int copy_count, is_made;
    struct { void *to; const void *from; int size; } copies[MAX_COPIES];
    char stack[STACK];
} threads[MAX_THREADS];
static jmp_buf scheduler;
static void (*kernel)(const void *);
static const void *arguments;
static int status;
static uint64_t shared_bytes;

static void pause_at(enum State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void fail(int error) {
    status = error;
    threads[threadIdx.x].is_made = 0;
    _longjmp(scheduler, 1);
}

static void serve(void) {
    for (;;) kernel(arguments), pause_at(DONE);
}

static void resume(unsigned number) {
    struct Thread *thread = &threads[threadIdx.x = number];
    if (_setjmp(scheduler)) return;
    if (thread->is_made++) thread->is_made = 1, _longjmp(thread->place, 1);
    static ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK};
    makecontext(&fresh, serve, 0);
    setcontext(&fresh);
}

/* Releases the threads that wait in `state`, which must be all of them or none. */
static int release(unsigned first, unsigned count, enum State state) {
    unsigned waiting = 0;
    for (unsigned t = first; t < first + count; t++) waiting += threads[t].state == state;
    if (waiting && (waiting < count || (state == AT_SHUFFLE && count < WARP))) status = LAUNCH_FAILED;
    for (unsigned t = first; waiting && t < first + count; t++) threads[t].state = READY;
    return waiting && !status;
}

static void run_block(int is_reversed) {
    const unsigned width = blockDim.x < WARP ? blockDim.x : WARP;
    memset(tiles, 0xCD, shared_bytes);
    for (unsigned t = 0; t < blockDim.x; t++) threads[t].copy_count = 0;
    do
        for (unsigned turn = 0; turn < blockDim.x && !status; turn += width) {
            const unsigned first = is_reversed ? blockDim.x - width - turn : turn;
            do
                for (unsigned lane = 0; lane < width && !status; lane++)
                    resume(first + (is_reversed ? width - 1 - lane : lane));
            while (!status && release(first, width, AT_SHUFFLE));
        }
    while (!status && release(0, blockDim.x, AT_BARRIER));
}

int emulate_launch(void (*function)(const void *), const void *given, unsigned grid, unsigned block, unsigned shared) {
    kernel = function, arguments = given, gridDim.x = grid, blockDim.x = block, shared_bytes = shared, status = 0;
    for (blockIdx.x = grid; blockIdx.x-- > 0 && !status;) run_block(blockIdx.x % 2);
    for (unsigned t = 0; status && t < MAX_THREADS; t++) threads[t].is_made = 0;
    return status;
}

void __syncthreads(void) { pause_at(AT_BARRIER); }

void emulate_shuffle(void *value, int size, int distance) {
    memcpy(&threads[threadIdx.x].offered, value, size);
    pause_at(AT_SHUFFLE);
    memcpy(value, &threads[threadIdx.x ^ distance].offered, size);
    pause_at(AT_SHUFFLE);
}

static void check(const char *p, uint64_t size) {
    if ((uint64_t)(p - (char *)threads) < sizeof threads) return;
    const uint64_t in_memory = p - memory, in_tiles = p - tiles;
    if (in_memory < memory_size && !(is_allocated[in_memory] && is_allocated[in_memory + size - 1]))
        fail(ILLEGAL_ADDRESS);
    if (in_tiles < sizeof tiles && in_tiles + size > shared_bytes) fail(ILLEGAL_ADDRESS);
}

#define CHECKS(size)                                                    \
    void __asan_load##size##_noabort(const char *p) { check(p, size); } \
    void __asan_store##size##_noabort(const char *p) { check(p, size); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __asan_loadN_noabort(const char *p, uint64_t size) { check(p, size); }
void __asan_storeN_noabort(const char *p, uint64_t size) { check(p, size); }
void __asan_handle_no_return(void) {}
void __ubsan_handle_type_mismatch_v1(void) { fail(MISALIGNED_ADDRESS); }

void emulate_start_copy(void *shared, const void *global, int size) {
    struct Thread *thread = &threads[threadIdx.x];
    check(shared, size), check(global, size);
    if (((uintptr_t)shared | (uintptr_t)global) % size) fail(MISALIGNED_ADDRESS);
    if (thread->copy_count == MAX_COPIES) fail(LAUNCH_FAILED);
    memset(shared, 0xCD, size);
    thread->copies[thread->copy_count++] = (__typeof__(*thread->copies)){shared, global, size};
}

void emulate_finish_copies(void) {
    struct Thread *thread = &threads[threadIdx.x];
    for (int i = 0; i < thread->copy_count; i++)
        memcpy(thread->copies[i].to, thread->copies[i].from, thread->copies[i].size);
    thread->copy_count = 0;
}

/* NVIDIA's bindings ask for every other function of the driver through this one. */
void *(*find_function)(const char *name, int version);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    *function = strcmp(name, "cuGetProcAddress") ? find_function(name, version) : (void *)cuGetProcAddress_v2;
    if (found) *found = !*function;
    return 0;
}
