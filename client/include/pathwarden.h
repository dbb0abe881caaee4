/* SPDX-License-Identifier: MIT */
/*
 * For programs that work for Pathwarden's paths. Link with -lpathwarden_client.
 *
 * A call that fails returns -1 and sets errno. EOPNOTSUPP means that the host has no domains, and
 * EPERM that the caller is in none, or may not do this. No pointer may be NULL unless that is said.
 */
#ifndef PATHWARDEN_H
#define PATHWARDEN_H

#include <stddef.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This thread's latest failure, in words that last until it asks again. */
const char *path_error(void);

/*
 * Binds this thread to the path of a connection, until it leaves or uses another connection. With
 * ENOENT, the connection has no path or is another domain's, and the thread has left the one it had.
 */
int path_enter(int connection);
int path_leave(void);

/* As `pathctl create`. The settings are KEY=VALUE, up to a NULL; the list itself may be NULL. */
int path_create(const char *name, const char *const settings[]);
/* Has a shell command run, as this user, whenever the path ends. An empty one takes it away. */
int path_destructor(const char *path, const char *name, const char *command);
/* Starts a child in a new path of the owner's. If that is refused, it exits with 125. */
pid_t path_handoff(const char *owner, const char *const arguments[]);

/* Returns the descriptor of a new IOBuffer, and maps it for writing. */
int iobuffer_allocate(size_t size, void **data);
/*
 * Unmaps the data, unless that is NULL, and makes the buffer unchangeable. Returns a new descriptor
 * that only reads. EBUSY: some process still has a writable mapping.
 */
int iobuffer_lock(int draft, void *data);
/* Maps a buffer for reading, until munmap. EBUSY: it is not locked. */
int iobuffer_map(int buffer, const void **data, size_t *size);
/*
 * Charges all of a locked buffer to the path that this thread is bound to, until it is dissociated
 * or freed. ENOENT: the thread has no path. EMLINK: eight paths have it already.
 */
int iobuffer_associate(int buffer);
int iobuffer_dissociate(int buffer);

#ifdef __cplusplus
}
#endif

#endif
