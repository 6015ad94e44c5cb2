#include "base/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/signals.h"

enum { MOST_LINKS = 40 };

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

// ---- Where a path leads

typedef struct place {
  char path[PATH_MAX];  // of which the last part is not a link
  char folder[PATH_MAX];
  const char *name;
  bool exists, is_stream;  // a stream is a pipe or a device
  struct stat info;
} place;

static size_t folder_length(const char *path) {  // with its slash
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash - path) + 1 : 0;
}

// Unlike realpath, this follows a link to a file that is not there yet. Failing sets errno.
static bool follow_links(const char *path, char followed[PATH_MAX]) {
  char target[PATH_MAX];
  size_t kept = 0;
  for (int links = 0; links <= MOST_LINKS; links++) {
    errno = ENAMETOOLONG;
    if (kept + strlen(path) >= PATH_MAX) return false;
    memcpy(followed + kept, path, strlen(path) + 1);
    ssize_t length = readlink(followed, target, sizeof target - 1);
    if (length <= 0) return true;
    target[length] = 0;
    kept = target[0] == '/' ? 0 : folder_length(followed);
    path = target;
  }
  errno = ELOOP;
  return false;
}

static bool find_place(const char *path, place *found) {
  if (!follow_links(path, found->path)) return false;
  size_t length = folder_length(found->path);
  found->name = found->path + length;
  if (length)
    snprintf(found->folder, PATH_MAX, "%.*s", length > 1 ? (int)length - 1 : 1, found->path);
  else
    snprintf(found->folder, PATH_MAX, ".");
  found->exists = !stat(path, &found->info);
  found->is_stream =
      found->exists && !S_ISREG(found->info.st_mode) && !S_ISDIR(found->info.st_mode);
  return true;
}

static nnk_status find_writable(const char *path, place *found, nnk_diag *diag) {
  if (!find_place(path, found)) return cannot("write", path, diag);
  if (found->is_stream) return NNK_OK;
  if (found->exists && S_ISDIR(found->info.st_mode))
    return nnk_fail(diag, NNK_IO_ERROR, "cannot write '%s': it is a folder; give a file's name",
                    path);
  if (!*found->name || !strcmp(found->name, "."))
    return nnk_fail(diag, NNK_IO_ERROR, "cannot write '%s': it names a folder; give a file's name",
                    path);
  struct stat folder;
  if (stat(found->folder, &folder) ? errno != EACCES : !S_ISDIR(folder.st_mode))
    return nnk_fail(diag, NNK_IO_ERROR, "cannot write '%s': there is no folder '%s'", path,
                    found->folder);
  if (access(found->folder, W_OK | X_OK)) return cannot("write", path, diag);
  // Renaming ignores a file's own permissions, and for root so does access.
  if (found->exists && (!(found->info.st_mode & 0222) || access(path, W_OK)))
    return nnk_fail(diag, NNK_IO_ERROR,
                    "cannot write '%s': it is read-only; give another name, or make it writable",
                    path);
  return NNK_OK;
}

// ---- Writing

static bool write_and_close(FILE *file, const void *data, size_t size, bool durably) {
  bool written = (!size || fwrite(data, 1, size, file) == size) && !fflush(file) &&
                 !(durably && fsync(fileno(file)));
  return !fclose(file) && written;
}

static nnk_status replace(const place *old, const char *path, const void *data, size_t size,
                          nnk_diag *diag) {
  char partial[PATH_MAX + 64];
  // The process and this stack address tell concurrent writers apart.
  snprintf(partial, sizeof partial, "%s/.nnkit-%lx-%zx.part", old->folder, (long)getpid(),
           (size_t)((uintptr_t)partial >> 12));
  FILE *file = fopen(partial, "wbx");
  if (!file) return cannot("write", path, diag);
  if (old->exists) fchmod(fileno(file), old->info.st_mode & 0777);  // not every file system can
  if (write_and_close(file, data, size, true) && !rename(partial, old->path)) return NNK_OK;
  nnk_status status = cannot("write", path, diag);
  remove(partial);
  return status;
}

nnk_status nnk_write_file(const char *path, const void *data, size_t size, nnk_diag *diag) {
  place old;
  NNK_TRY(find_writable(path, &old, diag));
  if (old.is_stream) {  // renaming would put a file in its place
    FILE *stream = fopen(path, "wb");
    return stream && write_and_close(stream, data, size, false) ? NNK_OK
                                                                : cannot("write", path, diag);
  }
  nnk_hold_signals();
  nnk_status status = replace(&old, path, data, size, diag);
  nnk_release_signals();
  return status;
}

// ---- Claims

// Returns false where nothing can be lost: for a stream, or in a folder that is not there.
static bool identify(const place *found, nnk_claim *claim) {
  struct stat info = found->info;
  if (found->is_stream || (!found->exists && stat(found->folder, &info))) return false;
  *claim = (nnk_claim){(uint64_t)info.st_dev, (uint64_t)info.st_ino, found->name, found->exists};
  return true;
}

static bool is_same_file(const nnk_claim *a, const nnk_claim *b) {
  return a->inode == b->inode && a->device == b->device && a->exists == b->exists &&
         (a->exists || !strcmp(a->name, b->name));
}

nnk_status nnk_claim_input(nnk_claims *claims, const char *path, const char *role, nnk_diag *diag) {
  place found;
  nnk_claim claim;
  if (!find_place(path, &found) || !identify(&found, &claim)) return NNK_OK;
  claim.name = nnk_arena_string(claims->arena, found.name, strlen(found.name));
  claim.path = path;
  claim.role = role;
  return claim.name && NNK_PUSH(claims->arena, &claims->files, claim) ? NNK_OK
                                                                      : nnk_out_of_memory(diag);
}

nnk_status nnk_expect_room(const nnk_claims *claims, const char *path, nnk_diag *diag) {
  place found;
  nnk_claim wanted;
  if (find_place(path, &found) && identify(&found, &wanted)) {
    for (int64_t i = 0; i < claims->files.count; i++) {
      const nnk_claim *other = &claims->files.items[i];
      if (is_same_file(&wanted, other))
        return nnk_fail(diag, NNK_BAD_INPUT, "cannot write '%s': it is %s, '%s'; give another name",
                        path, other->role, other->path);
    }
  }
  return find_writable(path, &found, diag);
}

nnk_status nnk_claim_output(nnk_claims *claims, const char *path, nnk_diag *diag) {
  NNK_TRY(nnk_expect_room(claims, path, diag));
  return nnk_claim_input(claims, path, "another output", diag);
}
