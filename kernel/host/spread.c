// SPDX-License-Identifier: GPL-2.0
/*
 * Runs the parts of a long job on several CPUs. Unbound workers keep off
 * those that the host has isolated.
 */
#include <linux/cpumask.h>
#include <linux/workqueue.h>

#include "../compat.h"
#include "spread.h"

struct helper {
	struct work_struct work;
	void (*run)(void *job, unsigned int part);
	void *job;
	unsigned int part;
};

static void run_helper(struct work_struct *work)
{
	struct helper *helper = container_of(work, struct helper, work);

	helper->run(helper->job, helper->part);
}

/* How many parts are worth having. */
unsigned int cokern_spread_width(void)
{
	return min_t(unsigned int, num_online_cpus(), COKERN_SPREAD_MAX);
}

/* Returns when all @parts are done: 1 to COKERN_SPREAD_MAX, of which the caller runs the first. */
void cokern_spread(unsigned int parts, void (*run)(void *job, unsigned int part), void *job)
{
	struct helper helpers[COKERN_SPREAD_MAX];
	unsigned int part;

	for (part = 1; part < parts; part++) {
		helpers[part] = (struct helper){ .run = run, .job = job, .part = part };
		INIT_WORK_ONSTACK(&helpers[part].work, run_helper);
		queue_work(system_dfl_wq, &helpers[part].work);
	}
	run(job, 0);
	for (part = 1; part < parts; part++) {
		flush_work(&helpers[part].work);
		destroy_work_on_stack(&helpers[part].work);
	}
}
