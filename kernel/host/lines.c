// SPDX-License-Identifier: GPL-2.0
/*
 * The data path. A kick from the guest signals a back end's eventfd, and a
 * back end's signal rings the guest, with no process in between.
 */
#include <linux/eventfd.h>
#include <linux/file.h>
#include <linux/interrupt.h>
#include <linux/nospec.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <asm/smp.h>

#include "../compat.h"
#include "lines.h"

struct cokern_call {
	struct list_head node;
	struct cokern_lines *lines;
	unsigned int line;
	/* The last target found to be the guest's. The eventfd's lock guards it. */
	u64 checked_target;
	struct eventfd_ctx *eventfd;
	wait_queue_entry_t wait;
	poll_table table;
};

static void report_fault(struct irq_work *work)
{
	struct cokern_lines *lines = container_of(work, struct cokern_lines, fault_work);

	if (lines->kicks[COKERN_LINE_CONTROL])
		eventfd_signal(lines->kicks[COKERN_LINE_CONTROL]);
}

/* Any context. The report is deferred: one eventfd's wake-up may not signal another. */
void cokern_lines_fault(struct cokern_lines *lines, enum cokern_fault fault)
{
	if (cmpxchg(&lines->fault, COKERN_FAULT_NONE, fault) == COKERN_FAULT_NONE)
		irq_work_queue(&lines->fault_work);
}

static void on_kick(struct cokern_bell *bell, unsigned int line)
{
	struct cokern_lines *lines = container_of(bell, struct cokern_lines, bell);

	if (lines->kicks[line])
		eventfd_signal(lines->kicks[line]);
	else if (line == COKERN_LINE_SHARES)
		schedule_work(lines->shares_work);
	else
		cokern_lines_fault(lines, COKERN_FAULT_BAD_LINE);
}

/* The guest writes the target, and must not make us interrupt anyone else. */
bool cokern_lines_is_guests_target(struct cokern_lines *lines, u64 target)
{
	unsigned int cpu;

	if (!cokern_target_has_vector(target))
		return false;
	for_each_cpu(cpu, lines->cpus)
		if (cpu_physical_id(cpu) == cokern_target_apic_id(target))
			return true;
	return false;
}

/* @checked remembers a target that is the guest's, and starts as 0. */
static void ring(struct cokern_lines *lines, unsigned int line, u64 *checked)
{
	/* Pairs with cokern_lines_open(). */
	struct cokern_control *control = smp_load_acquire(&lines->control);
	struct cokern_doorbell *doorbell;
	unsigned int index;
	bool first;
	u64 target;

	if (!control)
		return;
	index = READ_ONCE(control->line_bells[line]);
	if (index >= COKERN_MAX_BELLS) {
		cokern_lines_fault(lines, COKERN_FAULT_BAD_TARGET);
		return;
	}
	doorbell = &control->to_guest[array_index_nospec(index, COKERN_MAX_BELLS)];

	first = cokern_bell_mark(doorbell, line);
	target = READ_ONCE(doorbell->target);
	if ((!target || target != *checked) && !cokern_lines_is_guests_target(lines, target)) {
		cokern_lines_fault(lines, COKERN_FAULT_BAD_TARGET);
		return;
	}
	*checked = target;
	if (first)
		cokern_bell_send(target);
}

/* Only between the guest's boot and its stop. */
void cokern_lines_ring(struct cokern_lines *lines, unsigned int line)
{
	u64 checked = 0;

	preempt_disable();
	ring(lines, line, &checked);
	preempt_enable();
}

static int on_call(wait_queue_entry_t *wait, unsigned int mode, int sync, void *key)
{
	struct cokern_call *call = container_of(wait, struct cokern_call, wait);

	/* The count is never read: each signal wakes us, and it cannot reach its limit. */
	if (key_to_poll(key) & EPOLLIN)
		ring(call->lines, call->line, &call->checked_target);
	return 0;
}

int cokern_lines_bind_kick(struct cokern_lines *lines, const struct cokern_binding *binding)
{
	struct eventfd_ctx *eventfd;

	if (binding->line >= COKERN_MAX_LINES)
		return -EINVAL;
	if (lines->kicks[binding->line])
		return -EEXIST;
	eventfd = eventfd_ctx_fdget(binding->eventfd);
	if (IS_ERR(eventfd))
		return PTR_ERR(eventfd);
	lines->kicks[binding->line] = eventfd;
	return 0;
}

static void call_enqueue(struct file *file, wait_queue_head_t *head, poll_table *table)
{
	add_wait_queue(head, &container_of(table, struct cokern_call, table)->wait);
}

static int call_add(struct cokern_lines *lines, unsigned int line, struct file *file)
{
	struct eventfd_ctx *eventfd = eventfd_ctx_fileget(file);
	struct cokern_call *call;

	if (IS_ERR(eventfd))
		return PTR_ERR(eventfd);
	call = kzalloc(sizeof(*call), GFP_KERNEL);
	if (!call) {
		eventfd_ctx_put(eventfd);
		return -ENOMEM;
	}
	call->lines = lines;
	call->line = line;
	call->eventfd = eventfd;
	init_waitqueue_func_entry(&call->wait, on_call);
	init_poll_funcptr(&call->table, call_enqueue);
	vfs_poll(file, &call->table);
	list_add(&call->node, &lines->calls);
	return 0;
}

int cokern_lines_bind_call(struct cokern_lines *lines, const struct cokern_binding *binding)
{
	struct cokern_call *call;
	struct file *file;
	int ret;

	if (binding->line >= COKERN_MAX_LINES)
		return -EINVAL;
	list_for_each_entry(call, &lines->calls, node)
		if (call->line == binding->line)
			return -EEXIST;

	file = fget(binding->eventfd);
	if (!file)
		return -EBADF;
	ret = call_add(lines, binding->line, file);
	fput(file);
	return ret;
}

int cokern_lines_open(struct cokern_lines *lines, struct cokern_control *control)
{
	int ret;

	snprintf(lines->name, sizeof(lines->name), "cokern-cpu%u", cpumask_first(lines->cpus));
	lines->bell.shared = &control->to_host;
	lines->bell.on_line = on_kick;
	/* The guest reads the target once, so it must never move. */
	ret = cokern_bell_open(&lines->bell, COKERN_BELL_CPU, IRQF_NOBALANCING, lines->name);
	if (ret)
		return ret;
	/* Pairs with ring(), which then sees the final set of CPUs. */
	smp_store_release(&lines->control, control);
	return 0;
}

/* Callbacks run under their wait queue's lock, so after this none is running. */
void cokern_lines_stop_calls(struct cokern_lines *lines)
{
	struct cokern_call *call, *next;
	u64 count;

	list_for_each_entry_safe(call, next, &lines->calls, node) {
		eventfd_ctx_remove_wait_queue(call->eventfd, &call->wait, &count);
		eventfd_ctx_put(call->eventfd);
		list_del(&call->node);
		kfree(call);
	}
}

/* Only once no CPU runs the guest: it could ring whichever device gets the vector next. */
void cokern_lines_close(struct cokern_lines *lines)
{
	if (lines->bell.irq)
		cokern_bell_close(&lines->bell);
}

void cokern_lines_init(struct cokern_lines *lines, const struct cpumask *cpus,
		       struct work_struct *shares_work)
{
	lines->cpus = cpus;
	lines->shares_work = shares_work;
	INIT_LIST_HEAD(&lines->calls);
	init_irq_work(&lines->fault_work, report_fault);
}

/* Calls are stopped and the lines closed. */
void cokern_lines_uninit(struct cokern_lines *lines)
{
	unsigned int line;

	irq_work_sync(&lines->fault_work);
	for (line = 0; line < COKERN_MAX_LINES; line++)
		if (lines->kicks[line])
			eventfd_ctx_put(lines->kicks[line]);
}
