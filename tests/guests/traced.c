// A Linux program for the tests of -strace and of the process tracer. Its argument picks what it does.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__thread long own;
volatile long watched, handled;
// Far enough from all else that no read-ahead brings it in.
const char distant[24 << 20] = {[12 << 20] = 'f', 'a', 'r'};
char untouched[1 << 20];
// A handle from `dlopen` is the library's `link_map`.
void *libc;
static pthread_barrier_t barrier;

__attribute__((noipa)) void mark(long value, double real, void *pointer) {}
void handler(int signal) { handled = signal; }
void quit(long status) { _exit(status); }

// Each instruction has four bytes.
__asm__(".option push\n.option norvc\n.globl ask_pid, store\n"
        "ask_pid: li a7, 172\necall\nret\n"
        "store: sd a1, (a0)\nret\n.option pop");
long ask_pid(void);
void store(volatile long *place, long value);

static void *work(void *number) {
  own = 100 * (long)number;
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < 20; i++) mark((long)number, 0.5 * (long)number, &errno);
  pthread_barrier_wait(&barrier);
  return 0;
}

static void *linger(void *unused) {
  raise(SIGUSR1);
  pthread_barrier_wait(&barrier);
  for (;;) {}
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  if (!strcmp(mode, "memory")) {
    mark(0, 0, 0);
    return *(volatile char *)&distant[12 << 20] + untouched[1 << 19];
  } else if (!strcmp(mode, "threads")) {
    pthread_t threads[3];
    libc = dlopen("libc.so.6", RTLD_NOW);
    pthread_barrier_init(&barrier, 0, 3);
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], 0, work, (void *)(i + 1));
    pthread_exit(0);
  } else if (!strcmp(mode, "abandon")) {
    pthread_t thread;
    signal(SIGUSR1, handler);
    pthread_barrier_init(&barrier, 0, 4);
    for (int i = 0; i < 3; i++) pthread_create(&thread, 0, linger, 0);
    pthread_barrier_wait(&barrier);
    return 0;
  } else if (!strcmp(mode, "children")) {
    int first, second;
    if (!fork()) mark(1, 0, 0), _exit(1);
    wait(&first);
    if (!vfork()) mark(2, 0, 0), _exit(2);
    wait(&second);
    store(&watched, WEXITSTATUS(first) + WEXITSTATUS(second));
    execl("/bin/sh", "sh", "-c", "exit 9", NULL);
  } else if (!strcmp(mode, "signals")) {
    signal(SIGUSR1, handler);
    for (int i = 0; i < 2; i++) raise(SIGUSR1), mark(handled, 0, 0);
    ask_pid();
    open("/no\nsuch", O_RDONLY | O_CLOEXEC);
    store((long *)8, 1);
    raise(SIGTERM);
  } else if (!strcmp(mode, "sleep")) {
    int ends[2];
    char text[8];
    if (pipe(ends) || write(ends[1], "abc", 3) != 3) return 1;
    while (read(ends[0], text, sizeof text) > 0) {}
  }
  return 1;
}
