/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Pathwarden's scheduler. CPU time goes to three tiers, each only when the one before has nothing
 * to run:
 *
 *   guaranteed  reservations up to their budgets, by EDF on each CPU     guaranteed.h
 *   fair        unreserved work and floor paths, by cgroup weight        fair.h
 *   reclaimed   iris and cbs paths, on any CPU that would idle           reclaimed.h
 *
 * Tasks wait in our own queues (state.h), and reach the kernel's local queue one at a time, just
 * before they run.
 *
 * Known weaknesses: the servers of one reserved path share a lock, and a CPU passes over tasks
 * that may not use it one by one.
 */
#include <scx/common.bpf.h>
#include <bpf_experimental.h>

#include "control.h"
#include "dispatch.h"
#include "hooks.h"
#include "hotplug.h"

char _license[] SEC("license") = "GPL";

UEI_DEFINE(uei);

s32 BPF_STRUCT_OPS(pw_select_cpu, struct task_struct *p, s32 previous, u64 wake_flags)
{
	task_t *task = task_of(p);
	bool idle = false;
	s32 id = -1;

	use_arena();
	if (!task)
		return previous;
	task_follow_path(task, p);
	if (task->path)
		id = guaranteed_select(task, previous, bpf_ktime_get_ns());
	if (id < 0)
		id = scx_bpf_select_cpu_dfl(p, previous, wake_flags, &idle);
	else
		idle = scx_bpf_test_and_clear_cpu_idle(id);
	task->found_idle_cpu = idle;
	return id;
}

void BPF_STRUCT_OPS(pw_enqueue, struct task_struct *p, u64 flags)
{
	cpu_t *cpu = cpu_at(scx_bpf_task_cpu(p));
	task_t *task = task_of(p);
	bool woke = flags & (SCX_ENQ_WAKEUP | SCX_ENQ_CPU_SELECTED);
	u64 now_ns = bpf_ktime_get_ns();

	use_arena();
	if (!task)
		return;
	if (task->state == TASK_WAITS || task->state == TASK_CLAIMED)
		task_withdraw(task);
	if (cpu->offline || p->exit_state) {
		task_withdraw(task);
		scx_bpf_dsq_insert(p, cpu->offline ? SCX_DSQ_LOCAL : DYING_QUEUE, SLICE_NS, 0);
		cpu->has_dying = true;
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_IDLE);
		return;
	}
	task_come_to(task, cpu);

	lock(&cpu->lock);
	if (woke)
		holder_wakes(task);
	task_refresh(task, p);
	if (woke && task->account)
		task->woke_at_ns = now_ns;
	holder_suspect(cpu, task, woke, now_ns);
	fair_join(cpu, task, now_ns);
	if (woke && wake_directly(cpu, task, now_ns)) {
		unlock(&cpu->lock);
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, SLICE_NS, SCX_ENQ_PREEMPT);
	} else if (!task_wait(cpu, task, woke, now_ns)) {
		find_spare_time(cpu, task, p, flags & SCX_ENQ_CPU_SELECTED && !task->path);
	}
	task->found_idle_cpu = false;
}

/* A runnable @previous is still running here. If it is chosen again, no other op is called. */
void BPF_STRUCT_OPS(pw_dispatch, s32 id, struct task_struct *previous)
{
	cpu_t *cpu = cpu_at(id);
	u64 now_ns = bpf_ktime_get_ns();
	bool was_idle, found, keep;

	use_arena();
	was_idle = cpu->idle;
	if (abandoned)
		evacuate_offline_cpus(cpu);

	lock(&cpu->lock);
	cpu->next.task = NULL;
	if (!previous)
		note_intruder(cpu, bpf_get_current_task_btf(), now_ns);
	if (previous && cpu->running) {
		task_t *task = cpu->current.task;

		settle(cpu, previous->se.sum_exec_runtime, false);
		cpu->settled_at_ns = now_ns;
		task_refresh(task, previous);
		fair_join(cpu, task, now_ns);
	} else {
		cpu->current.task = NULL;
	}
	if (cpu->waiting.first && cpu->waiting.first->key <= now_ns)
		review_waiting(cpu, now_ns);

	found = choose(cpu, now_ns);
	if (found && was_idle)
		refresh_clock(cpu);
	keep = found && task_is_running_on(cpu->next.task, cpu);
	cpu->idle = !found;
	if (found && !keep) {
		task_t *chosen = cpu->next.task;

		unlock(&cpu->lock);
		if (chosen && chosen->cpu != cpu)
			await_switch(chosen);
		return;
	}
	if (keep)
		begin_turn(cpu, now_ns);
	if (keep && previous && cpu->current.task->meter)
		meter_plan(cpu, previous->nvcsw, now_ns);
	cpu->due_ns = plan_end(cpu, now_ns);
	unlock(&cpu->lock);

	if (keep && previous)
		previous->scx.slice = SLICE_NS;
	timer_follow_plan(cpu, now_ns);
}

/* Also called, from any CPU, when a property of the running task has changed. */
void BPF_STRUCT_OPS(pw_running, struct task_struct *p)
{
	cpu_t *cpu = cpu_at(scx_bpf_task_cpu(p));
	task_t *task = cpu->next.task;
	bool planned = task && task->address == (u64)p, unplanned;
	/* The kernel's count of its time starts at about the moment it was chosen. */
	u64 now_ns = planned ? cpu->next.at_ns : bpf_ktime_get_ns();

	use_arena();
	if (!planned)
		task = task_of(p);
	if (!task)
		return;
	task_leave_path_queue(task);
	task_come_to(task, cpu);

	lock(&cpu->lock);
	waiting_remove(cpu, task);
	if (task->state == TASK_AWAY)
		fair_join(cpu, task, now_ns);
	task->state = TASK_RUNS;
	task->waits_since_ns = 0;
	task->settled_ns = p->se.sum_exec_runtime;
	cpu->running = true;
	cpu->idle = false;
	cpu->settled_at_ns = now_ns;
	if (planned)
		begin_turn(cpu, now_ns);
	unplanned = cpu->current.task != task;
	if (unplanned)
		begin_unplanned_turn(cpu, task, now_ns);
	if (task->meter)
		meter_plan(cpu, p->nvcsw, now_ns);
	if (!unplanned)
		cpu->due_ns = task->stale ? now_ns : plan_end(cpu, now_ns);
	unlock(&cpu->lock);

	timer_follow_plan(cpu, now_ns);
	if (task->woke_at_ns)
		observe_wake(task);
}

void BPF_STRUCT_OPS(pw_stopping, struct task_struct *p, bool runnable)
{
	cpu_t *cpu = cpu_at(scx_bpf_task_cpu(p));
	task_t *task = cpu->current.task;

	use_arena();
	if (!cpu->running)
		return;
	lock(&cpu->lock);
	settle(cpu, p->se.sum_exec_runtime, !runnable);
	if (task->meter)
		meter_leave(cpu, task);
	cpu->running = false;
	if (runnable) {
		cpu->current.task = NULL;
	} else {
		/* Its grant stays, in case only a property is changing and it runs on. */
		task->state = TASK_AWAY;
		task->slept_in_kernel = p->__state & TASK_UNINTERRUPTIBLE;
	}
	unlock(&cpu->lock);

	if (task->uncounted_wait_ns)
		count_prompt_wake(task, cpu->settled_at_ns);
	/* With slice left, it would wait behind a real-time task where no other CPU could take it. */
	if (runnable)
		p->scx.slice = 0;
	/* Linux 6.18 puts the last task of a departing CPU on its local queue, and lets the CPU idle. */
	if (runnable && cpu->offline)
		scx_bpf_kick_cpu(cpu->id, 0);
}

void BPF_STRUCT_OPS(pw_tick, struct task_struct *p)
{
	cpu_t *cpu = cpu_at(scx_bpf_task_cpu(p));
	u64 now_ns = bpf_ktime_get_ns();

	use_arena();
	lock(&cpu->lock);
	if (cpu->running) {
		settle(cpu, p->se.sum_exec_runtime, false);
		cpu->settled_at_ns = now_ns;
		/* In case the timer could not be armed. */
		if (cpu->due_ns <= now_ns)
			p->scx.slice = 0;
	}
	if (cpu->waiting.first)
		groups_keep_current(waiting_task(cpu->waiting.first)->group, cpu, now_ns);
	if (nr_cpus > 1)
		advertise_surplus(cpu, now_ns);
	unlock(&cpu->lock);
}

bool BPF_STRUCT_OPS(pw_yield, struct task_struct *p, struct task_struct *to)
{
	cpu_t *cpu = cpu_at(scx_bpf_task_cpu(p));

	use_arena();
	if (to)
		return false;
	lock(&cpu->lock);
	if (cpu->running) {
		fair_yield(cpu->current.task);
		/* The same among the threads of a path, once it next stands in their queue. */
		cpu->current.task->queued.link.key += SLICE_NS;
	}
	unlock(&cpu->lock);
	p->scx.slice = 0;
	return false;
}

/* The kernel dequeues a task around each of these changes, and enqueues it again if it is runnable. */
static inline task_t *task_to_change(struct task_struct *p)
{
	task_t *task = task_of(p);

	use_arena();
	if (task)
		task_withdraw(task);
	return task;
}

void BPF_STRUCT_OPS(pw_set_weight, struct task_struct *p, u32 weight)
{
	task_t *task = task_to_change(p);

	if (task)
		task_read_weight(task, p);
}

void BPF_STRUCT_OPS(pw_set_cpumask, struct task_struct *p, const struct cpumask *mask)
{
	task_t *task = task_to_change(p);

	if (task)
		task_read_mask(task, mask);
}

void BPF_STRUCT_OPS(pw_cgroup_move, struct task_struct *p, struct cgroup *from, struct cgroup *to)
{
	task_t *task = task_to_change(p);
	group_t *group = group_of(to);

	if (task && group)
		task_set_group(task, group);
}

void BPF_STRUCT_OPS(pw_enable, struct task_struct *p)
{
	task_t *task = task_to_change(p);

	if (!task)
		return;
	task_read_mask(task, p->cpus_ptr);
	task->waits_since_ns = task->woke_at_ns = 0;
}

void BPF_STRUCT_OPS(pw_disable, struct task_struct *p)
{
	task_to_change(p);
}

s32 BPF_STRUCT_OPS_SLEEPABLE(pw_init_task, struct task_struct *p, struct scx_init_task_args *args)
{
	u64 *address = bpf_task_storage_get(&tasks, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	group_t *group = group_of(args->cgroup);
	task_t *task;

	use_arena();
	task = address ? slab_alloc(&host->tasks) : NULL;
	if (!task)
		return -ENOMEM;
	task->fair.task = task->queued.task = task;
	task->fair.weight = task->queued.weight = NORMAL_WEIGHT;
	task->cpu = cpu_at(0);
	/* While the kernel unloads us, tasks still fork after their cgroups have been taken away. */
	task->group = group_hold(group ?: cpu_at(0)->root->group);
	task->address = (u64)p;
	/* A child is not in its own cgroup yet, so its path is looked up when it first wakes. */
	task->stale = true;
	*address = (u64)task;
	return 0;
}

void BPF_STRUCT_OPS(pw_exit_task, struct task_struct *p, struct scx_exit_task_args *args)
{
	u64 *address = bpf_task_storage_get(&tasks, p, NULL, 0);
	task_t *task = address ? (task_t *)*address : NULL;

	use_arena();
	if (!address || !task)
		return;
	*address = 0;
	holder_forget(task);
	task_set_account(task, 0);
	IRQS_OFF({
		task_withdraw(task);
		task_rebind(task, NULL);
		group_release(task->group);
		slab_free(&host->tasks, task);
	});
}

s32 BPF_STRUCT_OPS_SLEEPABLE(pw_cgroup_init, struct cgroup *cgroup, struct scx_cgroup_init_args *args)
{
	u64 id = cgroup->kn->id, address;
	group_t *group;

	use_arena();
	group = group_create(cgroup);
	if (!group)
		return -ENOMEM;
	address = (u64)group;
	if (bpf_map_update_elem(&groups, &id, &address, BPF_ANY)) {
		IRQS_OFF(group_release(group));
		return -ENOMEM;
	}
	if (cgroup->level)
		cap_set(group, args->bw_period_us, args->bw_quota_us, args->bw_burst_us);
	return 0;
}

void BPF_STRUCT_OPS(pw_cgroup_exit, struct cgroup *cgroup)
{
	group_t *group = group_of(cgroup);
	u64 id = cgroup->kn->id;

	use_arena();
	bpf_map_delete_elem(&groups, &id);
	bpf_map_delete_elem(&throttling, &id);
	if (group)
		IRQS_OFF(group_release(group));
}

void BPF_STRUCT_OPS(pw_cgroup_set_bandwidth, struct cgroup *cgroup, u64 period_us, u64 quota_us, u64 burst_us)
{
	group_t *group = group_of(cgroup);

	use_arena();
	if (group)
		cap_set(group, period_us, quota_us, burst_us);
}

void BPF_STRUCT_OPS(pw_cpu_online, s32 id)
{
	use_arena();
	cpu_returns(cpu_at(id));
}

void BPF_STRUCT_OPS(pw_cpu_offline, s32 id)
{
	use_arena();
	cpu_leaves(cpu_at(id));
}

static inline int cpu_init(u32 id, const struct cpumask *online)
{
	cpu_t *cpu = cpu_at(id);

	cpu->id = id;
	cpu->offline = !bpf_cpumask_test_cpu(id, online);
	cpu->due_ns = cpu->armed_ns = NEVER;
	cpu->capacity = FRACTION_ONE;
	cpu->relief.weight = NORMAL_WEIGHT;
	cpu->edf.braking_ns = BRAKING_NS;
	cpu->system.cpu = cpu;
	server_init(&cpu->system.server, SYSTEM_BUDGET_NS, SYSTEM_PERIOD_NS, 0);
	find_neighbours(id);
	return timer_init(id);
}

s32 BPF_STRUCT_OPS_SLEEPABLE(pw_init)
{
	u32 pages = pages_for(sizeof(struct pw_host) + nr_cpus * sizeof(struct pw_cpu)), id;
	const struct cpumask *online;
	int error = 0;

	/* The arena's first page is left empty, so that no record has the offset of NULL. */
	if (!bpf_arena_alloc_pages(&arena, NULL, 1, NUMA_NO_NODE, 0))
		return -ENOMEM;
	host = bpf_arena_alloc_pages(&arena, NULL, pages, NUMA_NO_NODE, 0);
	if (!host)
		return -ENOMEM;
	host->tasks.size = sizeof(struct pw_task);
	host->groups.size = sizeof(struct pw_group) + nr_cpus * sizeof(struct pw_share);
	host->paths.size = sizeof(struct pw_path);
	host->seats.size = sizeof(struct pw_seat);
	host->halted.algorithm = PW_HARD;
	host->halted.references = 1;

	online = scx_bpf_get_online_cpumask();
	bpf_for(id, 0, nr_cpus) {
		error = cpu_init(id, online);
		if (error)
			break;
	}
	scx_bpf_put_cpumask(online);
	return error ?: scx_bpf_create_dsq(DYING_QUEUE, NUMA_NO_NODE);
}

void BPF_STRUCT_OPS(pw_exit, struct scx_exit_info *info)
{
	struct pw_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

	UEI_RECORD(uei, info);
	if (!event)
		return;
	event->kind = PW_EVENT_EXIT;
	event->cgroup_id = 0;
	BPF_SNPRINTF((char *)event->reason, sizeof(event->reason), "%s: %s", uei.reason, uei.msg);
	bpf_ringbuf_submit(event, 0);
}

/* clang-format off */
SCX_OPS_DEFINE(pathwarden,
	       .select_cpu		= (void *)pw_select_cpu,
	       .enqueue			= (void *)pw_enqueue,
	       .dispatch		= (void *)pw_dispatch,
	       .running			= (void *)pw_running,
	       .stopping		= (void *)pw_stopping,
	       .tick			= (void *)pw_tick,
	       .yield			= (void *)pw_yield,
	       .set_weight		= (void *)pw_set_weight,
	       .set_cpumask		= (void *)pw_set_cpumask,
	       .enable			= (void *)pw_enable,
	       .disable			= (void *)pw_disable,
	       .init_task		= (void *)pw_init_task,
	       .exit_task		= (void *)pw_exit_task,
	       .cgroup_init		= (void *)pw_cgroup_init,
	       .cgroup_exit		= (void *)pw_cgroup_exit,
	       .cgroup_move		= (void *)pw_cgroup_move,
	       .cgroup_set_bandwidth	= (void *)pw_cgroup_set_bandwidth,
	       .cpu_online		= (void *)pw_cpu_online,
	       .cpu_offline		= (void *)pw_cpu_offline,
	       .init			= (void *)pw_init,
	       .exit			= (void *)pw_exit,
	       .name			= "pathwarden");
/* clang-format on */
