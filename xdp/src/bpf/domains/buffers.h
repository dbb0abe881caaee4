/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * An IOBuffer is a memfd with our name. Its pages are charged to whoever wrote them, by the kernel.
 * Each path that it is associated with is charged all of it as well, until it is let go or freed.
 */
#pragma once

#include "binding.h"

#define MAX_HOLDERS 8
#define TMPFS_MAGIC 0x01021994
/* F_SEAL_SHRINK, F_SEAL_GROW and F_SEAL_WRITE. */
#define LOCKED 0xe

struct buffer {
	u64 terminal; /* the termination domain that it has reached */
	u64 size;
	u64 holders[MAX_HOLDERS];
};

TABLE(buffers, INODE_STORAGE, int, struct buffer, 0, BPF_F_NO_PREALLOC);

static inline bool is_buffer(struct file *file)
{
	u64 name[2] = {};

	if (file->f_inode->i_sb->s_magic != TMPFS_MAGIC)
		return false;
	bpf_probe_read_kernel(name, sizeof(name), file->f_path.dentry->d_name.name);
	/* "memfd:pa", "thwarden" */
	return name[0] == 0x61703a64666d656d && name[1] == 0x6e65647261776874;
}

static inline bool is_locked(struct inode *inode)
{
	u64 start = address_of(inode) - bpf_core_field_offset(struct shmem_inode_info, vfs_inode);

	return (bpf_core_cast((void *)start, struct shmem_inode_info)->seals & LOCKED) == LOCKED;
}

static inline void charge_holder(u64 path, s64 bytes)
{
	struct pw_account *account = path ? account_on(path) : NULL;

	if (account)
		__sync_fetch_and_add(&account->buffer_bytes, bytes);
}

/* Puts @new in the place of @old, and returns whether that was there. */
static inline bool replace_holder(struct buffer *buffer, u64 old, u64 new)
{
	for (int at = 0; at < MAX_HOLDERS; at++) {
		if (__sync_val_compare_and_swap(&buffer->holders[at], old, new) != old)
			continue;
		charge_holder(old, -buffer->size);
		charge_holder(new, buffer->size);
		return true;
	}
	return false;
}

/* Associates a buffer with the path that the thread is bound to, or undoes that. */
SEC("lsm/file_ioctl")
int BPF_PROG(buffer_asked, struct file *file, unsigned int request)
{
	struct pw_binding *thread;
	struct buffer *buffer;
	u64 path;

	if ((request != BUFFER_ASSOCIATE && request != BUFFER_DISSOCIATE) || !is_buffer(file))
		return 0;
	thread = binding_here(true);
	if (!thread)
		return -EPERM;
	path = thread->path;
	if (!path)
		return -ENOENT;
	if (!is_locked(file->f_inode))
		return -EBUSY;
	buffer = bpf_inode_storage_get(&buffers, file->f_inode, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!buffer)
		return -ENOMEM;
	buffer->size = file->f_inode->i_size;
	if (request == BUFFER_DISSOCIATE)
		return replace_holder(buffer, path, 0) ? -EISCONN : -ENOENT;
	/* A path that has been killed holds its place no longer. */
	for (int at = 0; at < MAX_HOLDERS; at++) {
		u64 holder = buffer->holders[at];

		if (holder == path)
			return -EISCONN;
		if (holder && !account_on(holder))
			__sync_val_compare_and_swap(&buffer->holders[at], holder, 0);
	}
	return replace_holder(buffer, 0, path) ? -EISCONN : -EMLINK;
}

SEC("lsm/inode_free_security")
int BPF_PROG(inode_freed, struct inode *inode)
{
	struct buffer *buffer = bpf_inode_storage_get(&buffers, inode, NULL, 0);

	for (int at = 0; buffer && at < MAX_HOLDERS; at++)
		charge_holder(buffer->holders[at], -buffer->size);
	return 0;
}

static inline bool is_upstream(u64 id, struct domain_record *terminal)
{
	for (int at = 0; id && at < MAX_DOMAINS; at++)
		if (terminal->upstream[at] == id)
			return true;
	return false;
}

/* Once a termination domain has a buffer, it goes only to the domains that lead there. */
SEC("lsm/file_receive")
int BPF_PROG(descriptor_passes, struct file *file)
{
	struct domain_record *receiver, *terminal;
	struct buffer *buffer;
	u64 id;

	if (!is_buffer(file))
		return 0;
	id = domain_over(current_cgroup());
	buffer = bpf_inode_storage_get(&buffers, file->f_inode, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!buffer)
		return -ENOMEM;
	terminal = domain_on(buffer->terminal);
	if (buffer->terminal && (!terminal || !is_upstream(id, terminal)))
		return -EPERM;
	receiver = domain_on(id);
	if (receiver && receiver->is_terminal)
		buffer->terminal = id;
	return 0;
}
