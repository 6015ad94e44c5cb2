// Weights that a model keeps in other files, which must be in its own folder.
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "onnx/importer.h"

enum { TENSOR_EXTERNAL_DATA = 13 };

static bool climbs(const char *location) {
  for (const char *dots = strstr(location, ".."); dots; dots = strstr(dots + 1, ".."))
    if ((dots == location || dots[-1] == '/') && (!dots[2] || dots[2] == '/')) return true;
  return false;
}

static bool is_inside(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (length == 1 || path[length] == '/');
}

// The path with every link followed, or NULL.
static const char *resolve(nnk_importer *importer, const char *location, const char *name,
                           char path[PATH_MAX]) {
  nnk_builder *b = &importer->builder;
  const char *given = importer->options.folder;
  if (!given) {
    nnk_refuse(b, NNK_BAD_INPUT,
               "the tensor '%s' is in the file '%s', which cannot be found from a model in memory. "
               "Pass the model's path",
               name, location);
    return NULL;
  }
  if (location[0] != '/' && !climbs(location)) {
    char folder[PATH_MAX];
    const char *joined =
        nnk_arena_printf(&importer->arena, "%s/%s", *given ? given : ".", location);
    if (!nnk_check_memory(b, (void *)joined)) return NULL;
    if (!realpath(*given ? given : ".", folder) || !realpath(joined, path)) {
      nnk_refuse(b, NNK_BAD_MODEL,
                 "the tensor '%s' is in the file '%s', which cannot be opened: %s. Copy that file "
                 "along with the model, and keep its name",
                 name, location, strerror(errno));
      return NULL;
    }
    if (is_inside(path, folder)) return path;
  }
  nnk_refuse(b, NNK_BAD_MODEL,
             "the tensor '%s' is in the file '%s', which is outside the model's folder or links "
             "out of it. Save the model with its weights in a plain file beside it",
             name, location);
  return NULL;
}

static bool within_limit(nnk_builder *b, int64_t *total, int64_t more, const char *location) {
  *total = nnk_saturating_add(*total, more);
  if (*total > (int64_t)NNK_MAX_FILE_BYTES)
    nnk_refuse(b, NNK_UNSUPPORTED, "with '%s', the external weights pass the limit of %zu bytes",
               location, NNK_MAX_FILE_BYTES);
  return b->status == NNK_OK;
}

// Reads into the arena, where nnk_read_file would need releasing, and only the first time.
static const nnk_wire *content_of(nnk_importer *importer, const char *path, const char *location) {
  nnk_builder *b = &importer->builder;
  nnk_wire *content = nnk_names_get(&importer->external_files, path);
  if (content) return content;
  struct stat info;
  if (stat(path, &info) || !S_ISREG(info.st_mode)) {
    nnk_refuse(b, NNK_BAD_MODEL, "cannot read the weights in '%s': it is not a file", location);
    return NULL;
  }
  if (!within_limit(b, &importer->external_bytes, info.st_size, location)) return NULL;
  size_t size = (size_t)info.st_size;
  unsigned char *bytes = nnk_arena_raw(&importer->arena, size);
  const char *key = nnk_arena_string(&importer->arena, path, strlen(path));
  content = NNK_NEW(&importer->arena, nnk_wire, 1);
  if (!bytes || !key || !content) return nnk_check_memory(b, NULL);
  FILE *file = fopen(path, "rb");
  if (!file || fread(bytes, 1, size, file) != size)
    nnk_refuse(b, NNK_IO_ERROR, "cannot read the weights in '%s': %s", location, strerror(errno));
  if (file) fclose(file);
  if (b->status != NNK_OK) return NULL;
  *content = (nnk_wire){bytes, bytes + size};
  bool stored = nnk_names_put(&importer->external_files, &importer->arena, key, content);
  return nnk_check_memory(b, stored ? content : NULL);
}

// Returns -1 for text that is not a count.
static int64_t count_entry(nnk_wire tensor, const char *key, int64_t fallback) {
  nnk_wire digits = nnk_wire_lookup(tensor, TENSOR_EXTERNAL_DATA, key);
  if (!nnk_wire_size(digits)) return fallback;
  int64_t count = 0;
  for (; digits.next != digits.end; digits.next++) {
    if (*digits.next < '0' || *digits.next > '9') return -1;
    count = nnk_saturating_add(nnk_saturating_mul(count, 10), *digits.next - '0');
  }
  return count;
}

nnk_wire nnk_external_data(nnk_importer *importer, nnk_wire tensor, const char *name,
                           int64_t size) {
  nnk_builder *b = &importer->builder;
  nnk_wire entry = nnk_wire_lookup(tensor, TENSOR_EXTERNAL_DATA, "location");
  char *location = nnk_check_memory(b, nnk_safe_text(&importer->arena, entry));
  if (!location) return (nnk_wire){0};
  for (char *slash = strchr(location, '\\'); slash; slash = strchr(slash, '\\')) *slash = '/';
  char room[PATH_MAX];
  const char *path = resolve(importer, location, name, room);
  const nnk_wire *content = path ? content_of(importer, path, location) : NULL;
  if (!content) return (nnk_wire){0};
  int64_t offset = count_entry(tensor, "offset", 0);
  if (offset < 0 || count_entry(tensor, "length", size) != size)
    nnk_refuse(b, NNK_BAD_MODEL,
               "the tensor '%s' takes %lld bytes, and its offset or length in '%s' says otherwise",
               name, (long long)size, location);
  else if (offset > (int64_t)nnk_wire_size(*content) - size)
    nnk_refuse(b, NNK_BAD_MODEL,
               "the file '%s' is too short: it has %zu bytes, and the tensor '%s' needs %lld from "
               "offset %lld. Copy or export it again",
               location, nnk_wire_size(*content), name, (long long)size, (long long)offset);
  if (!within_limit(b, &importer->copied_bytes, size, location)) return (nnk_wire){0};
  return (nnk_wire){content->next + offset, content->next + offset + size};
}
