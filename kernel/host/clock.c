// SPDX-License-Identifier: GPL-2.0
/*
 * Leaves the host's time where a guest can read it, so that following it takes
 * no interrupt, no exit and no process of the host's.
 */
#include <linux/ktime.h>
#include <linux/timer.h>

#include "../common/tsc.h"
#include "clock.h"

static void publish(struct work_struct *work)
{
	struct cokern_clock *clock = container_of(work, struct cokern_clock, work.work);
	struct cokern_time *shared = clock->shared;
	u64 tsc;
	ktime_t now = cokern_read_with_tsc(ktime_get, &tsc);

	WRITE_ONCE(shared->sequence, ++clock->sequence);
	/* Pairs with the guest's second read of the sequence. */
	virt_wmb();
	WRITE_ONCE(shared->tsc, tsc);
	WRITE_ONCE(shared->monotonic, ktime_to_ns(now));
	WRITE_ONCE(shared->real, ktime_to_ns(ktime_mono_to_real(now)));
	/* Pairs with its first. */
	virt_store_release(&shared->sequence, ++clock->sequence);

	queue_delayed_work(system_power_efficient_wq, &clock->work, round_jiffies_relative(HZ));
}

void cokern_clock_init(struct cokern_clock *clock)
{
	INIT_DELAYED_WORK(&clock->work, publish);
}

void cokern_clock_start(struct cokern_clock *clock, struct cokern_time *shared)
{
	clock->shared = shared;
	queue_delayed_work(system_power_efficient_wq, &clock->work, 0);
}

/* Afterwards nothing is written to the guest's RAM. It need not have started. */
void cokern_clock_stop(struct cokern_clock *clock)
{
	cancel_delayed_work_sync(&clock->work);
}
