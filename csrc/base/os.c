// base/os.h on POSIX.
#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/mman.h>
#endif
#ifndef NNK_NO_THREADS
#include <pthread.h>
#include <sched.h>
#endif

// ---- Files

_Static_assert(PATH_MAX <= NNK_PATH_BYTES, "realpath would overrun its buffer");

static nnk_file_kind kind_of(mode_t mode) {
  if (S_ISREG(mode)) return NNK_FILE_REGULAR;
  return S_ISDIR(mode) ? NNK_FILE_FOLDER : NNK_FILE_STREAM;
}

bool nnk_os_file_info(const char *path, nnk_file_info *info) {
  struct stat found;
  if (stat(path, &found) != 0) return false;
  *info = (nnk_file_info){.kind = kind_of(found.st_mode),
                          .bytes = found.st_size,
                          .device = (uint64_t)found.st_dev,
                          .inode = (uint64_t)found.st_ino,
                          .permissions = found.st_mode & 0777,
                          .read_only = !(found.st_mode & 0222)};
  return true;
}

bool nnk_os_read_link(const char *path, char target[NNK_PATH_BYTES]) {
  ssize_t length = readlink(path, target, NNK_PATH_BYTES - 1);
  if (length <= 0) return false;
  target[length] = 0;
  return true;
}

bool nnk_os_real_path(const char *path, char real[NNK_PATH_BYTES]) {
  return realpath(path, real) != NULL;
}

bool nnk_os_may_write(const char *path) { return access(path, W_OK) == 0; }
bool nnk_os_may_create_in(const char *folder) { return access(folder, W_OK | X_OK) == 0; }

FILE *nnk_os_open(const char *path, const char *mode) { return fopen(path, mode); }

bool nnk_os_set_permissions(FILE *file, unsigned permissions) {
  return fchmod(fileno(file), permissions) == 0;
}

bool nnk_os_sync(FILE *file) { return fsync(fileno(file)) == 0; }
bool nnk_os_rename(const char *from, const char *to) { return rename(from, to) == 0; }
bool nnk_os_remove(const char *path) { return remove(path) == 0; }

// ---- Folders

bool nnk_os_make_folder(const char *path) { return mkdir(path, 0777) == 0; }
nnk_os_folder *nnk_os_open_folder(const char *path) { return (nnk_os_folder *)opendir(path); }

const char *nnk_os_next_name(nnk_os_folder *folder) {
  const struct dirent *entry = readdir((DIR *)folder);
  return entry ? entry->d_name : NULL;
}

void nnk_os_close_folder(nnk_os_folder *folder) { closedir((DIR *)folder); }

// ---- The process and the machine

int nnk_os_process_id(void) { return getpid(); }
const char *nnk_os_variable(const char *name) { return getenv(name); }

double nnk_os_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint64_t nnk_os_cpu_features(void) {
#ifdef __linux__
  return getauxval(AT_HWCAP);
#else
  return 0;
#endif
}

void nnk_os_advise_huge_pages(void *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#else
  (void)memory, (void)bytes;
#endif
}

// ---- Signals

void nnk_os_swap_end_handlers(nnk_signal_handler *from, nnk_signal_handler *to) {
  static const int ENDING[] = {SIGHUP, SIGINT, SIGTERM};
  if (!from) from = SIG_DFL;
  if (!to) to = SIG_DFL;
  for (size_t i = 0; i < sizeof ENDING / sizeof *ENDING; i++) {
    struct sigaction found, wanted = {.sa_handler = to};
    if (sigaction(ENDING[i], NULL, &found) == 0 && found.sa_handler == from)
      sigaction(ENDING[i], &wanted, NULL);
  }
}

void nnk_os_end_by_signal(int number) {
  signal(number, SIG_DFL);
  kill(getpid(), number);
}

// ---- Threads

#ifndef NNK_NO_THREADS
typedef struct posix_monitor {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
} posix_monitor;

_Static_assert(sizeof(pthread_t) <= sizeof(nnk_os_thread), "nnk_os_thread is too small");
_Static_assert(sizeof(posix_monitor) <= sizeof(nnk_os_monitor), "nnk_os_monitor is too small");

static pthread_t *handle_of(nnk_os_thread *thread) { return (pthread_t *)thread; }
static pthread_mutex_t *mutex_of(nnk_os_monitor *it) { return &((posix_monitor *)it)->mutex; }
static pthread_cond_t *condition_of(nnk_os_monitor *it) {
  return &((posix_monitor *)it)->condition;
}

bool nnk_os_start_thread(nnk_os_thread *thread, void *(*body)(void *), void *argument) {
  int error = pthread_create(handle_of(thread), NULL, body, argument);
  if (error) errno = error;
  return !error;
}

void nnk_os_join_thread(nnk_os_thread *thread) { pthread_join(*handle_of(thread), NULL); }
void nnk_os_yield(void) { sched_yield(); }

void nnk_os_monitor_init(nnk_os_monitor *monitor) {
  pthread_mutex_init(mutex_of(monitor), NULL);
  pthread_cond_init(condition_of(monitor), NULL);
}

void nnk_os_monitor_destroy(nnk_os_monitor *monitor) {
  pthread_cond_destroy(condition_of(monitor));
  pthread_mutex_destroy(mutex_of(monitor));
}

void nnk_os_lock(nnk_os_monitor *monitor) { pthread_mutex_lock(mutex_of(monitor)); }
void nnk_os_unlock(nnk_os_monitor *monitor) { pthread_mutex_unlock(mutex_of(monitor)); }
void nnk_os_wait(nnk_os_monitor *monitor) {
  pthread_cond_wait(condition_of(monitor), mutex_of(monitor));
}
void nnk_os_wake_all(nnk_os_monitor *monitor) { pthread_cond_broadcast(condition_of(monitor)); }
#endif
