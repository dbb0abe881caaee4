/* SPDX-License-Identifier: GPL-2.0-only */
/* System V objects outlive their maker, and the kernel does not record its cgroup. This does. */
#pragma once

#include "lookup.h"

/* By the kernel's address for the object. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 17);
	__type(key, u64);
	__type(value, struct pw_ipc_object);
} ipc_objects SEC(".maps");

static inline u64 ipc_size(struct kern_ipc_perm *header, u32 kind)
{
	if (kind == PW_SEMAPHORES)
		return bpf_core_cast(header, struct sem_array)->sem_nsems;
	return kind == PW_SHARED_MEMORY ? bpf_core_cast(header, struct shmid_kernel)->shm_segsz : 1;
}

static inline void ipc_count(struct pw_ipc_object *object, s64 sign)
{
	struct pw_account *account = account_on(object->cgroup_id);
	u64 kind = object->kind;

	if (!account || account->serial != object->serial || kind >= PW_NR_IPC_KINDS)
		return;
	__sync_fetch_and_add(&account->ipc_objects, sign);
	__sync_fetch_and_add(&account->ipc_size[kind], sign * object->size);
}

SEC("fexit/ipc_addid")
int BPF_PROG(ipc_made, struct ipc_ids *table, struct kern_ipc_perm *header, int limit, int slot)
{
	struct ipc_namespace *namespace = bpf_get_current_task_btf()->nsproxy->ipc_ns;
	struct pw_ipc_object object = {};
	struct pw_account *account = slot < 0 ? NULL : current_account(&object.cgroup_id);
	u64 address = (u64)header;

	if (!account)
		return 0;
	object.serial = account->serial;
	object.namespace_inode = namespace->ns.inum;
	object.kind = ((u64)table - (u64) namespace->ids) / bpf_core_type_size(struct ipc_ids);
	object.id = header->id;
	object.size = ipc_size(header, object.kind);
	if (!bpf_map_update_elem(&ipc_objects, &address, &object, BPF_ANY))
		ipc_count(&object, 1);
	return 0;
}

SEC("fentry/ipc_rmid")
int BPF_PROG(ipc_removed, struct ipc_ids *table, struct kern_ipc_perm *header)
{
	u64 address = (u64)header;
	struct pw_ipc_object *object = bpf_map_lookup_elem(&ipc_objects, &address);

	if (!object)
		return 0;
	ipc_count(object, -1);
	bpf_map_delete_elem(&ipc_objects, &address);
	return 0;
}
