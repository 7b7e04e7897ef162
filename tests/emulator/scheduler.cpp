// One fiber for each thread of a block. Blocks, warps and lanes run in shuffled order.
//
// This file is never instrumented, so the sanitizers see the kernels' memory accesses alone.
#include "scheduler.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)
#define FAST_SWITCH
#else
#include <ucontext.h>
#endif
#ifdef SANITIZE_ADDRESS
#include <sanitizer/asan_interface.h>
#endif
#ifdef SANITIZE_THREAD
#include <sanitizer/tsan_interface.h>
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

// The linker marks the ends of the section that holds every __shared__ variable.
extern "C" __attribute__((weak, visibility("hidden"))) char __start_cuda_shared[], __stop_cuda_shared[];

#ifdef FAST_SWITCH
// swapcontext makes a system call to save the signal mask; this only swaps the callee-saved registers.
extern "C" void swap_stacks(void** from, void* to);
asm(R"(
  .text
  .local swap_stacks
swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
#endif

namespace emulator {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10;

struct Fiber {
#ifdef FAST_SWITCH
  void* stack_pointer;
#else
  ucontext_t context;
#endif
  char* stack;
  void* sanitizer_state;
  bool started, warp_parity, block_parity;
};

enum class Wait { WARP_CALL, BARRIER, EXIT };

struct Site {
  Wait wait;
  int line;
  bool operator!=(const Site& other) const { return wait != other.wait || line != other.line; }
};

Fiber fibers[MAX_THREADS], host, *current = &host;
void (*running_kernel)(void**);
void** running_arguments;
char* dynamic_shared;
char fault[200];

// The warp that is running. Its lanes yield to each other until all reach a barrier or the end.
unsigned first_thread, lane_order[WARP], turn;
Site warp_site;
uint64_t exchanged[2][WARP];
bool exchange_parity;

// Addresses through which the thread sanitizer learns what happens before what. Consecutive barriers
// alternate between two, or a fast thread's later work would seem to precede a slow thread's.
char block_start, block_end, block_tokens[2], warp_tokens[MAX_THREADS / WARP][2];

#ifdef SANITIZE_THREAD
void release(char& token) { __tsan_release(&token); }
void acquire(char& token) { __tsan_acquire(&token); }
#else
void release(char&) {}
void acquire(char&) {}
#endif

void switch_to(Fiber& next) {
  Fiber& previous = *current;
  current = &next;
#ifdef SANITIZE_THREAD
  __tsan_switch_to_fiber(next.sanitizer_state, __tsan_switch_to_fiber_no_sync);
#endif
#ifdef FAST_SWITCH
  swap_stacks(&previous.stack_pointer, next.stack_pointer);
#else
  swapcontext(&previous.context, &next.context);
#endif
}

Fiber& select_lane(unsigned next_turn) {
  turn = next_turn;
  threadIdx.x = first_thread + lane_order[turn];
  return fibers[threadIdx.x];
}

void report_divergence(Site one, Site other) {
  const char* names[] = {"a warp call", "a barrier", "the end"};
  snprintf(fault, sizeof fault, "threads diverged: one reached %s (line %d), another %s (line %d)",
           names[int(one.wait)], one.line, names[int(other.wait)], other.line);
}

void arrive(Site site) {
  if (turn == 0) warp_site = site;
  Fiber* next = &host;
  if (site != warp_site) {
    report_divergence(warp_site, site);
  } else if (turn + 1 < WARP) {
    next = &select_lane(turn + 1);
  } else if (site.wait == Wait::WARP_CALL) {
    exchange_parity = !exchange_parity;
    next = &select_lane(0);
  }
  switch_to(*next);
}

void run_threads_forever() {
  for (;;) {
    acquire(block_start);
    running_kernel(running_arguments);
    release(block_end);
    arrive({Wait::EXIT, 0});
  }
}

void start(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack = static_cast<char*>(
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }
#ifdef SANITIZE_ADDRESS
  __asan_unpoison_memory_region(fiber.stack, STACK_BYTES);
#endif
#ifdef SANITIZE_THREAD
  fiber.sanitizer_state = __tsan_create_fiber(0);
#endif
#ifdef FAST_SWITCH
  // Staggered, so that the tops of a warp's stacks do not compete for the same cache sets.
  void** top = reinterpret_cast<void**>(fiber.stack + STACK_BYTES - (&fiber - fibers) % WARP * 384);
  top[-2] = reinterpret_cast<void*>(run_threads_forever);
  fiber.stack_pointer = top - 8;
#else
  getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.stack;
  fiber.context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&fiber.context, run_threads_forever, 0);
#endif
  fiber.started = true;
}

// Not memset, which the sanitizers intercept.
void poison_memory(char* begin, char* end) {
  for (; end - begin >= 8; begin += 8) *reinterpret_cast<volatile uint64_t*>(begin) = 0x5A5A5A5A5A5A5A5A;
  for (; begin < end; ++begin) *static_cast<volatile char*>(begin) = 0x5A;
}

void run_block(std::minstd_rand& random) {
  const unsigned n_warps = blockDim.x / WARP;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    if (!fibers[thread].started) start(fibers[thread]);
    fibers[thread].warp_parity = fibers[thread].block_parity = false;
  }
  unsigned warp_order[MAX_THREADS / WARP];
  std::iota(warp_order, warp_order + n_warps, 0);
  std::iota(lane_order, lane_order + WARP, 0);
  release(block_start);
  Site block_site{};
  do {
    std::shuffle(warp_order, warp_order + n_warps, random);
    std::shuffle(lane_order, lane_order + WARP, random);
    for (unsigned i = 0; i < n_warps && !*fault; ++i) {
      first_thread = warp_order[i] * WARP;
      switch_to(select_lane(0));
      if (i == 0) block_site = warp_site;
      if (!*fault && warp_site != block_site) report_divergence(block_site, warp_site);
    }
  } while (!*fault && block_site.wait != Wait::EXIT);
  acquire(block_end);
}

}  // namespace

void sync_block(int line) {
  char& token = block_tokens[current->block_parity ^= true];
  release(token);
  arrive({Wait::BARRIER, line});
  acquire(token);
}

void sync_warp(int line) {
  char& token = warp_tokens[threadIdx.x / WARP][current->warp_parity ^= true];
  release(token);
  arrive({Wait::WARP_CALL, line});
  acquire(token);
}

const uint64_t* exchange(uint64_t value, int line) {
  uint64_t* values = exchanged[exchange_parity];
  values[threadIdx.x % WARP] = value;
  arrive({Wait::WARP_CALL, line});
  return values;
}

void* dynamic_shared_memory() { return dynamic_shared; }

const char* run(void (*kernel)(void**), const Launch& launch) {
  running_kernel = kernel;
  running_arguments = launch.arguments;
  gridDim = launch.grid;
  blockDim = {launch.threads, 1, 1};
  *fault = 0;
#ifdef SANITIZE_THREAD
  host.sanitizer_state = __tsan_get_current_fiber();
#endif
  std::vector<char> shared(launch.shared_bytes);
  dynamic_shared = shared.data();
  std::minstd_rand random(launch.seed);
  std::vector<size_t> blocks(size_t(gridDim.x) * gridDim.y * gridDim.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), random);

  for (size_t block : blocks) {
    blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y),
                unsigned(block / gridDim.x / gridDim.y)};
    poison_memory(__start_cuda_shared, __stop_cuda_shared);
    poison_memory(dynamic_shared, dynamic_shared + shared.size());
    run_block(random);
    if (*fault) {
      for (Fiber& fiber : fibers) fiber.started = false;
      return fault;
    }
  }
  return nullptr;
}

}  // namespace emulator
