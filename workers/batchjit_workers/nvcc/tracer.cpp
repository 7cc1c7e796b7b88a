// Preloaded into GCC's preprocessor, to record each file that it asks for, found or not.
//
// $BATCHJIT_TRACE names a folder. `source` there is the text to serve as $BATCHJIT_SOURCE, each
// alias such as `<nvcc>` is a link, and `log` gets a Record, a name and the bytes for each open.
// GCC reads a copy of the very bytes that are logged. Each include folder gets a Record too.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

struct Record {
  long error, name_bytes, text_bytes;
};

// In place of an error.
const int FOLDER = -1;

const char *folder, *source;
// Negative in the programs around the preprocessor, whose files are no inputs.
int log_file = -1;

[[noreturn]] void fail() {
  fprintf(stderr, "error: cannot record the headers: %s\n", strerror(errno));
  _exit(1);
}

struct Path {
  char text[2 * PATH_MAX];
  Path(const char* name, bool in_folder) {
    snprintf(text, sizeof text, "%s%s%s", in_folder ? folder : "", in_folder ? "/" : "", name);
  }
};

Path located(const char* name) {
  if (name[0] != '<') return Path(name, false);
  Path alias(name, true);
  alias.text[strnlen(alias.text, strlen(folder) + 1 + strcspn(name, "/"))] = 0;
  return Path(name, faccessat(AT_FDCWD, alias.text, F_OK, 0) == 0);
}

void write_all(int file, const void* data, size_t size) {
  for (const char* rest = static_cast<const char*>(data); size;) {
    ssize_t written = write(file, rest, size);
    if (written < 0) fail();
    rest += written, size -= written;
  }
}

void record(const char* name, int error, const char* text, long size) {
  Record head = {error, static_cast<long>(strlen(name)), size};
  write_all(log_file, &head, sizeof head);
  write_all(log_file, name, head.name_bytes);
  write_all(log_file, text, size);
}

int serve(const char* name) {
  static bool started;
  bool is_source = !started && !strcmp(name, source);
  started |= is_source;
  // Without O_NONBLOCK, opening a named pipe would hang.
  Path path = is_source ? Path("source", true) : located(name);
  int file = openat(AT_FDCWD, path.text, O_RDONLY | O_NONBLOCK);
  int error = file < 0 ? errno : 0;
  struct stat status;
  if (!error && fstat(file, &status)) fail();
  // Only a regular file is a header, whether it can be opened or not.
  bool seen = !error || (error != ENOENT && fstatat(AT_FDCWD, path.text, &status, 0) == 0);
  if (seen && !S_ISREG(status.st_mode)) error = ENOENT;
  if (error) {
    record(name, error, "", 0);
    if (file >= 0) close(file);
    errno = error;
    return -1;
  }

  char* text = nullptr;
  long size = 0, room = 0, got = 0;
  do {
    size += got;
    if (size == room) text = static_cast<char*>(realloc(text, room += status.st_size + 4096));
  } while (text && (got = read(file, text + size, room - size)) > 0);
  int copy = syscall(SYS_memfd_create, "batchjit", 0);
  if (!text || got < 0 || copy < 0) fail();
  record(is_source ? "" : name, 0, text, size);
  write_all(copy, text, size);
  free(text);
  close(file);
  // `#pragma once` takes two files with the same text and time for one. A time is no input, so
  // each file gets one that stands for its identity. Beside a host step, it must keep its own.
  timespec identity = {static_cast<time_t>((status.st_ino ^ status.st_dev << 20) & INT_MAX), 0};
  timespec time = getenv("BATCHJIT_REAL_TIMES") ? status.st_mtim : identity;
  timespec times[] = {time, time};
  if (futimens(copy, times) || lseek(copy, 0, SEEK_SET)) fail();
  return copy;
}

__attribute__((constructor)) void start() {
  // Each program ends with its parent, and so with the worker, unless that is gone already.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (kill(atoi(getenv("BATCHJIT_WORKER")), 0)) _exit(1);
  folder = getenv("BATCHJIT_TRACE");
  source = getenv("BATCHJIT_SOURCE");
  if (strcmp(program_invocation_short_name, "cc1plus")) return;
  log_file = openat(AT_FDCWD, Path("log", true).text, O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (log_file < 0) fail();
}

}  // namespace

extern "C" {

int traced_open(const char* name, int flags, ...) {
  if (log_file >= 0 && (flags & O_ACCMODE) == O_RDONLY) return serve(name);
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  return openat(AT_FDCWD, name, flags, mode);
}

// GCC forgets an include folder that is missing. Told of an empty one, it tries each path there.
int traced_stat(const char* name, struct stat* status) {
  if (log_file < 0) return fstatat(AT_FDCWD, name, status, 0);
  if (fstatat(AT_FDCWD, located(name).text, status, 0) == 0) {
    if (S_ISDIR(status->st_mode)) record(name, FOLDER, "", 0);
    return 0;
  }
  if (errno != ENOENT && errno != ENOTDIR) return -1;
  static ino_t invented;
  memset(status, 0, sizeof *status);
  status->st_mode = S_IFDIR | 0555;
  status->st_ino = ++invented;
  return 0;
}

// What stat was called before glibc 2.33.
int traced_xstat(int, const char* name, struct stat* status) { return traced_stat(name, status); }

// GCC may open a system header by its real path, which a link can lead away from tomorrow.
char* traced_realpath(const char* name, char* resolved) {
  int file = log_file < 0 ? -1 : serve(name);
  if (file >= 0) close(file);
  char* found = canonicalize_file_name(name);
  if (!found || !resolved) return found;
  strcpy(resolved, found);
  free(found);
  return resolved;
}

// GCC's driver checks that the source exists, and inline code has no file.
int traced_access(const char* name, int mode) {
  return source && !strcmp(name, source) ? 0 : faccessat(AT_FDCWD, name, mode, 0);
}
}

#define REPLACE(name, ours) asm(".globl " #name "\n.set " #name ", " #ours)
REPLACE(open, traced_open);
REPLACE(open64, traced_open);
REPLACE(stat, traced_stat);
REPLACE(stat64, traced_stat);
REPLACE(__xstat, traced_xstat);
REPLACE(__xstat64, traced_xstat);
REPLACE(realpath, traced_realpath);
REPLACE(access, traced_access);
