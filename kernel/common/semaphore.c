// SPDX-License-Identifier: GPL-2.0
/*
 * The semaphore of abi/cokern_region.h, for modules. No path loops for as long
 * as another kernel likes: each retry can be interrupted, or is counted.
 */
#include <linux/export.h>
#include <linux/sched/signal.h>
#include <linux/timekeeping.h>
#include <asm/cmpxchg.h>

#include "region.h"

#define COUNT(word)	((word) & ~COKERN_SEMAPHORE_ASLEEP)
/* Each try that fails is another's success, so only a stream of garbage uses these up. */
#define MOST_TRIES	1000

int cokern_semaphore_init(struct cokern_semaphore *semaphore, struct cokern_region *region,
			  u64 offset)
{
	semaphore->region = region;
	semaphore->offset = offset;
	semaphore->word = cokern_region_word(region, offset);
	return PTR_ERR_OR_ZERO(semaphore->word);
}
EXPORT_SYMBOL_GPL(cokern_semaphore_init);

int cokern_semaphore_up(struct cokern_semaphore *semaphore)
{
	u32 before = __xadd(semaphore->word, 1, "lock; ");

	if (COUNT(before) >= COKERN_SEMAPHORE_MAX) {
		__xadd(semaphore->word, -1, "lock; ");
		return -EOVERFLOW;
	}
	if (before & COKERN_SEMAPHORE_ASLEEP) {
		/* A later poster finds the flag clear, and counts on us. */
		if (!IS_ENABLED(CONFIG_PREEMPT_RT))
			preempt_disable();
		asm volatile("lock; andl %1, %0"
			     : "+m" (*semaphore->word) : "i" (~COKERN_SEMAPHORE_ASLEEP) : "memory");
		cokern_region_ring(semaphore->region, semaphore->offset);
		if (!IS_ENABLED(CONFIG_PREEMPT_RT))
			preempt_enable();
	}
	return 0;
}
EXPORT_SYMBOL_GPL(cokern_semaphore_up);

bool cokern_semaphore_try_down(struct cokern_semaphore *semaphore)
{
	u32 word = READ_ONCE(*semaphore->word), seen;
	unsigned int tries;

	for (tries = 0; COUNT(word) && tries < MOST_TRIES; tries++, word = seen) {
		seen = sync_cmpxchg(semaphore->word, word, word - 1);
		if (seen == word)
			return true;
	}
	return false;
}
EXPORT_SYMBOL_GPL(cokern_semaphore_try_down);

int cokern_semaphore_down(struct cokern_semaphore *semaphore, ktime_t timeout)
{
	struct cokern_wait state = {
		.offset		= semaphore->offset,
		.expected	= COKERN_SEMAPHORE_ASLEEP,
		.departures	= cokern_region_departures(semaphore->region),
		.timeout	= COKERN_WAIT_FOREVER,
	};
	ktime_t start = timeout == KTIME_MAX ? 0 : ktime_get();

	/* A peer can keep the count up, and with it a caller that loops on this. */
	cond_resched();
	while (!cokern_semaphore_try_down(semaphore)) {
		if (cokern_region_departures(semaphore->region) != state.departures)
			return cokern_semaphore_try_down(semaphore) ? 0 : -ECONNRESET;
		if (signal_pending(current))
			return -EINTR;
		if (timeout != KTIME_MAX) {
			ktime_t spent = ktime_sub(ktime_get(), start);

			if (spent >= timeout)
				return -ETIMEDOUT;
			state.timeout = ktime_sub(timeout, spent);
		}
		sync_cmpxchg(semaphore->word, 0, COKERN_SEMAPHORE_ASLEEP);
		/* Whyever it returns, the next round finds the reason. */
		cokern_region_wait(semaphore->region, semaphore->word, &state);
		cond_resched();
	}
	return 0;
}
EXPORT_SYMBOL_GPL(cokern_semaphore_down);
