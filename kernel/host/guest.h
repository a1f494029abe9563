/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_GUEST_H
#define _COKERN_GUEST_H

#include <linux/cpumask.h>
#include <linux/mutex.h>
#include <linux/workqueue.h>

#include "attach.h"
#include "clock.h"
#include "functions.h"
#include "guard.h"
#include "lines.h"
#include "ram.h"

/* A guest only ever moves down this list. */
enum cokern_phase {
	COKERN_NEW,
	COKERN_BOOTING,
	COKERN_RUNNING,
	COKERN_STUCK,	/* a CPU did not answer, and may still be running the guest */
	COKERN_STOPPED,
};

/**
 * struct cokern_guest - what one open descriptor holds
 * @node: in power.c's list
 * @lock: guards the rest. Functions below expect it held, but for the first two.
 * @phase: how far it has come
 * @cpus: lent to it. The lowest boots.
 * @ram: lent to it
 * @low_slot: its memory below 1 MiB, or 0
 * @control: its control area, once started
 * @lines: its doorbells
 * @attachments: its regions and links
 * @functions: its PCI functions, until it has stopped
 * @clock: tells it the time, until it has stopped
 * @guard: NULL for a native guest
 * @hotplug_timeout: pending while it is the one kernel that may start CPUs
 */
struct cokern_guest {
	struct list_head node;
	struct mutex lock; /* see above */
	enum cokern_phase phase;
	struct cpumask cpus;
	struct cokern_ram *ram;
	phys_addr_t low_slot;
	struct cokern_control *control;
	struct cokern_lines lines;
	struct cokern_attachments attachments;
	struct cokern_functions functions;
	struct cokern_clock clock;
	struct cokern_guard *guard;
	struct delayed_work hotplug_timeout;
};

struct cokern_guest *cokern_guest_create(void);
void cokern_guest_destroy(struct cokern_guest *guest);

int cokern_guest_add_guard(struct cokern_guest *guest);
int cokern_guest_lend_cpu(struct cokern_guest *guest, struct cokern_lend_cpu *request);
int cokern_guest_lend_low_slot(struct cokern_guest *guest, struct cokern_range *range);
int cokern_guest_start(struct cokern_guest *guest, const struct cokern_start *start);
int cokern_guest_booted(struct cokern_guest *guest);
int cokern_guest_stop(struct cokern_guest *guest);
int cokern_guest_reclaim_cpus(struct cokern_guest *guest);
void cokern_guest_reclaim(struct cokern_guest *guest);

#endif
