// Whole files, and the guard that keeps a writer off those that the same call uses.
#pragma once

#include "base/bytes.h"

typedef NNK_LIST(const char *) nnk_paths;

// Appends a regular file's content; one over `most` bytes is NNK_UNSUPPORTED, unread.
nnk_status nnk_read_file(const char *path, size_t most, nnk_bytes *content, nnk_diag *diag);
// Replaces the file that `path` is or links to atomically, with the same permissions, or leaves it
// as it was. A pipe or a device is written to. A read-only file and a folder's name are refused.
nnk_status nnk_write_file(const char *path, const void *data, size_t size, nnk_diag *diag);

// A file, under whatever name or link. One that is not there yet is a name in a folder.
typedef struct nnk_claim {
  uint64_t device, inode;  // of the file, or else of its folder
  const char *name;        // in that folder
  bool exists;
  const char *path, *role;
} nnk_claim;

// The files that one call reads and writes. Set `arena`; paths and roles must outlive it.
typedef struct nnk_claims {
  nnk_arena *arena;
  NNK_LIST(nnk_claim) files;
} nnk_claims;

// `role` completes "cannot write 'x': it is ...". Claim all that is read before any that is
// written.
nnk_status nnk_claim_input(nnk_claims *claims, const char *path, const char *role, nnk_diag *diag);
// Refuses a file that is claimed, or that nnk_write_file would refuse.
nnk_status nnk_expect_room(const nnk_claims *claims, const char *path, nnk_diag *diag);
// As nnk_expect_room, and then claims it.
nnk_status nnk_claim_output(nnk_claims *claims, const char *path, nnk_diag *diag);
