// For debugging: `mishaps` forks, takes signals and crashes. `mishaps PROGRAM` executes that program instead.
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

const int untouched[1 << 20] = {[1 << 19] = 1234};
volatile int handled;

int shared(int value) { return value + 1; }

void handler(int number) { handled = number; }

void crash(int *nowhere) { *nowhere = 1; }

int main(int count, char **arguments) {
  int status;
  if (count > 1) execv(arguments[1], arguments + 1);
  if (!fork()) _exit(shared(40));
  wait(&status);
  printf("the child gave %d\n", shared(WEXITSTATUS(status)));
  fflush(stdout);
  signal(SIGUSR1, handler);
  for (int i = 0; i < 3; i++) raise(SIGUSR1);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESETHAND}, NULL);
  crash(NULL);
}
