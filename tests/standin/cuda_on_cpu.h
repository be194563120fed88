/* Enough of CUDA for xpreg's kernels: a thread for each thread, and one block after another. */

#include <algorithm>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <thread>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

using std::min;

static thread_local struct {
    unsigned x;
} threadIdx, blockIdx;

static pthread_barrier_t within_block, between_blocks;

inline void __syncthreads() { pthread_barrier_wait(&within_block); }

inline double __longlong_as_double(long long bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class... Arguments, size_t... positions>
void call(void (*kernel)(Arguments...), void **arguments, std::index_sequence<positions...>) {
    kernel(*(Arguments *)arguments[positions]...);
}

/* `arguments` points to each argument. Threads that never meet can take turns on this one. */
template <class... Arguments>
void launch(void (*kernel)(Arguments...), unsigned n_blocks, bool meet, void **arguments) {
    auto run = [=](unsigned thread) {
        for (threadIdx.x = thread, blockIdx.x = 0; blockIdx.x < n_blocks; blockIdx.x++) {
            call(kernel, arguments, std::index_sequence_for<Arguments...>());
            if (meet) pthread_barrier_wait(&between_blocks);
        }
    };
    pthread_barrier_init(&within_block, nullptr, THREADS);
    pthread_barrier_init(&between_blocks, nullptr, THREADS);
    std::vector<std::thread> threads;
    for (unsigned thread = 0; thread < THREADS; thread++) {
        if (meet) {
            threads.emplace_back(run, thread);
        } else {
            run(thread);
        }
    }
    for (auto &thread : threads) thread.join();
    pthread_barrier_destroy(&within_block);
    pthread_barrier_destroy(&between_blocks);
}

#define EXPORT(kernel)                                                                             \
    extern "C" void launch_##kernel(unsigned n_blocks, bool meet, void **arguments) {              \
        launch(kernel, n_blocks, meet, arguments);                                                 \
    }
