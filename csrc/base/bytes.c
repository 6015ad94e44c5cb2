#include "base/bytes.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

nnk_bytes nnk_bytes_make(nnk_allocator allocator) { return (nnk_bytes){.allocator = allocator}; }

void nnk_bytes_release(nnk_bytes *bytes) {
  nnk_release(bytes->allocator, bytes->data);
  *bytes = nnk_bytes_make(bytes->allocator);
}

nnk_status nnk_bytes_status(const nnk_bytes *bytes, nnk_diag *diag) {
  return bytes->failed ? nnk_out_of_memory(diag) : NNK_OK;
}

unsigned char *nnk_bytes_extend(nnk_bytes *bytes, size_t size) {
  bytes->failed |= size > PTRDIFF_MAX / 4;
  if (bytes->failed) return NULL;
  if (bytes->size + size >= bytes->capacity) {
    size_t capacity = 2 * bytes->size + size + 256;
    unsigned char *grown = nnk_allocate(bytes->allocator, capacity);
    bytes->failed = !grown;
    if (!grown) return NULL;
    if (bytes->size) memcpy(grown, bytes->data, bytes->size);
    nnk_release(bytes->allocator, bytes->data);
    bytes->data = grown;
    bytes->capacity = capacity;
  }
  bytes->size += size;
  bytes->data[bytes->size] = 0;
  return bytes->data + bytes->size - size;
}

void nnk_bytes_append(nnk_bytes *bytes, const void *data, size_t size) {
  unsigned char *room = nnk_bytes_extend(bytes, size);
  if (room && size) memcpy(room, data, size);
}

void nnk_bytes_printf(nnk_bytes *bytes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  unsigned char *room = nnk_bytes_extend(bytes, length);
  if (!room) return;
  va_start(arguments, format);
  vsnprintf((char *)room, length + 1, format, arguments);
  va_end(arguments);
}

void nnk_bytes_json_string(nnk_bytes *bytes, const char *text) {
  nnk_bytes_append(bytes, "\"", 1);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\')
      nnk_bytes_printf(bytes, "\\u%04x", *c);
    else
      nnk_bytes_append(bytes, c, 1);
  }
  nnk_bytes_append(bytes, "\"", 1);
}

static nnk_status cannot(const char *verb, const char *path, nnk_diag *diag) {
  return nnk_fail(diag, NNK_IO_ERROR, "cannot %s '%s': %s", verb, path, strerror(errno));
}

nnk_status nnk_read_file(const char *path, size_t most, nnk_bytes *content, nnk_diag *diag) {
  struct stat info;
  if (stat(path, &info)) return cannot("read", path, diag);
  if (!S_ISREG(info.st_mode))
    return nnk_fail(diag, NNK_IO_ERROR, "cannot read '%s': it is not a regular file", path);
  if ((uint64_t)info.st_size > most)
    return nnk_fail(diag, NNK_UNSUPPORTED, "'%s' has %lld bytes, over the limit of %zu", path,
                    (long long)info.st_size, most);
  size_t size = (size_t)info.st_size;
  unsigned char *room = nnk_bytes_extend(content, size);
  if (!room) return nnk_out_of_memory(diag);
  FILE *file = fopen(path, "rb");
  if (!file) return cannot("read", path, diag);
  nnk_status status = fread(room, 1, size, file) == size ? NNK_OK : cannot("read", path, diag);
  fclose(file);
  return status;
}

static bool write_and_close(FILE *file, const void *data, size_t size, bool durably) {
  bool written = (!size || fwrite(data, 1, size, file) == size) && !fflush(file) &&
                 !(durably && fsync(fileno(file)));
  return !fclose(file) && written;
}

nnk_status nnk_write_file(const char *path, const void *data, size_t size, nnk_diag *diag) {
  struct stat old;
  bool exists = !stat(path, &old);
  if (exists && !S_ISREG(old.st_mode)) {  // renaming would put a file in the place of a device
    FILE *stream = fopen(path, "wb");
    return stream && write_and_close(stream, data, size, false) ? NNK_OK
                                                                : cannot("write", path, diag);
  }
  char resolved[PATH_MAX], partial[PATH_MAX + 64];
  const char *final = exists && realpath(path, resolved) ? resolved : path;
  const char *slash = strrchr(final, '/');
  int folder = slash && slash - final < PATH_MAX ? (int)(slash - final) + 1 : 0;
  // The process and this stack address tell concurrent writers apart.
  snprintf(partial, sizeof partial, "%.*s.nnkit-%lx-%zx.part", folder, final, (long)getpid(),
           (size_t)((uintptr_t)partial >> 12));
  FILE *file = fopen(partial, "wbx");
  if (!file) return cannot("write", path, diag);
  if (exists) fchmod(fileno(file), old.st_mode & 0777);  // which not every file system has
  if (write_and_close(file, data, size, true) && !rename(partial, final)) return NNK_OK;
  nnk_status status = cannot("write", path, diag);
  remove(partial);
  return status;
}
