// Threads that share a job's tasks with its caller.
//
// Each has a run of consecutive tasks, so that it can prefetch the next one's weights, and then helps with the others'
// runs. So nobody waits for a thread that the system hasn't let begin.
#include "pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    COST_PER_THREAD = 1 << 18,  // less work than this isn't worth handing over
    SPIN_NANOSECONDS = 100000,  // longer than Python takes between two kernels; then a thread sleeps
    STACK_BYTES = 1 << 21,
};

typedef struct {
    _Atomic word next;
    word end;
    Pool *pool;
    pthread_t thread;
    char apart[128];  // from the next run's counter
} Run;

struct Pool {
    Task *task;
    const void *job;
    word threads, jobs;
    word process;  // a forked child has none of the threads, and its copy of their lock may be held for good
    _Atomic word sharers;  // the first so many threads take part in this job
    _Atomic word open;  // the number of the job that may be joined, or 0
    _Atomic word inside, asleep;
    atomic_bool taken, awaited, closing;
    pthread_mutex_t lock;
    pthread_cond_t opened, left;
    Run runs[];
};

static word nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (word)1000000000 + now.tv_nsec;
}

// Pauses, and says whether it is still too early to sleep.
static bool spin(word since) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
    return nanoseconds() - since < SPIN_NANOSECONDS;
}

static void wake(Pool *pool, pthread_cond_t *condition) {
    pthread_mutex_lock(&pool->lock);
    pthread_mutex_unlock(&pool->lock);  // whoever had decided to sleep now does
    pthread_cond_broadcast(condition);
}

static void work(Pool *pool, word own) {
    for (word step = 0; step < pool->sharers; step++) {
        Run *run = &pool->runs[(own + step) % pool->sharers];
        for (word index; run->next < run->end && (index = run->next++) < run->end;) pool->task(pool->job, index);
    }
}

static bool has_news(Pool *pool, word done) { return pool->open > done || pool->closing; }

static void *serve(void *argument) {
    Run *run = argument;
    Pool *pool = run->pool;
    for (word done = 0; !pool->closing;) {
        for (word since = nanoseconds(); !has_news(pool, done) && spin(since);) {}
        if (!has_news(pool, done)) {
            pthread_mutex_lock(&pool->lock);
            pool->asleep++;
            if (!has_news(pool, done)) pthread_cond_wait(&pool->opened, &pool->lock);
            pool->asleep--;
            pthread_mutex_unlock(&pool->lock);
            continue;  // even if that job is over, the next is near
        }
        word own = run - pool->runs, seen = pool->open;
        if (own >= pool->sharers) {  // so that a small job's caller has no crowd to wait for
            if (seen) done = seen;
            continue;
        }
        pool->inside++;  // before looking again, so that the job can't end unseen
        word job = pool->open;
        if (job > done) {
            if (own < pool->sharers) work(pool, own);
            done = job;
        }
        if (--pool->inside == 0 && pool->awaited) wake(pool, &pool->left);
    }
    return NULL;
}

void share(Pool *pool, Task *task, const void *job, word count, word cost) {
    word sharers = MIN(MIN(pool->threads, count), cost / COST_PER_THREAD);
    // A second caller works alone, too.
    if (sharers < 2 || getpid() != pool->process || atomic_exchange(&pool->taken, true)) {
        for (word index = 0; index < count; index++) task(job, index);
        return;
    }
    pool->task = task, pool->job = job, pool->sharers = sharers;
    for (word own = 0; own < sharers; own++) {
        pool->runs[own].next = count * own / sharers;
        pool->runs[own].end = count * (own + 1) / sharers;
    }
    pool->open = ++pool->jobs;
    if (pool->asleep) wake(pool, &pool->opened);
    work(pool, 0);
    pool->open = 0;
    for (word since = nanoseconds(); pool->inside && spin(since);) {}
    if (pool->inside) {
        pthread_mutex_lock(&pool->lock);
        pool->awaited = true;
        while (pool->inside) pthread_cond_wait(&pool->left, &pool->lock);
        pool->awaited = false;
        pthread_mutex_unlock(&pool->lock);
    }
    pool->taken = false;
}

EXPORT void close_pool(Pool *pool) {
    if (getpid() != pool->process) return;
    pool->closing = true;
    wake(pool, &pool->opened);
    for (word own = 1; own < pool->threads; own++) pthread_join(pool->runs[own].thread, NULL);
    pthread_cond_destroy(&pool->opened);
    pthread_cond_destroy(&pool->left);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

// The caller counts as one of the threads. NULL if the others can't be started.
EXPORT Pool *open_pool(word threads) {
    Pool *pool = calloc(1, sizeof(Pool) + threads * sizeof(Run));
    if (!pool) return NULL;
    pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->opened, NULL);
    pthread_cond_init(&pool->left, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        Run *run = &pool->runs[pool->threads];
        run->pool = pool;
        if (pthread_create(&run->thread, &attributes, serve, run)) break;
    }
    pthread_attr_destroy(&attributes);
    if (pool->threads == threads) return pool;
    close_pool(pool);
    return NULL;
}

typedef struct {
    int (*kernel)(Pool *pool, const void *arguments);
    const void *arguments;
} Call;

// Runs recorded calls, up to one with no kernel.
EXPORT int replay(Pool *pool, const Call *calls) {
    for (; calls->kernel; calls++)
        if (calls->kernel(pool, calls->arguments)) return 1;
    return 0;
}
