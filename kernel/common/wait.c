// SPDX-License-Identifier: GPL-2.0
/*
 * Sleeping on a word of a region, as on a futex, but across kernels.
 *
 * A sleeper sets its seat's bit for the word's line, and then reads the word. A
 * waker writes the word, and then takes all the bits and rings those seats.
 * Both steps are full barriers, so one of the two sees the other.
 */
#include <linux/export.h>
#include <linux/hrtimer.h>
#include <linux/sched/signal.h>
#include <asm/sync_bitops.h>

#include "region.h"

static void ask_for_ring(struct cokern_region *region, unsigned int line)
{
	struct cokern_seat *seat = region->seat;

	sync_set_bit(seat->index, (unsigned long *)&seat->hall->sleepers[line]);
}

void cokern_region_wake_all(struct cokern_region *region)
{
	unsigned int line;

	/* Pairs with the barrier in ask_for_ring(), which follows each queueing. */
	smp_mb();
	for (line = 0; line < COKERN_MAX_LINES; line++)
		if (waitqueue_active(&region->lines[line])) /* see above */
			wake_up_all(&region->lines[line]);
}

void cokern_region_on_line(struct cokern_bell *bell, unsigned int line)
{
	struct cokern_region *region = cokern_seat_owner(bell);

	if (line == COKERN_LINE_ROSTER)
		cokern_region_wake_all(region);
	else
		wake_up_all(&region->lines[line]);
}

void cokern_region_ring(struct cokern_region *region, u64 offset)
{
	unsigned int line = COKERN_WORD_LINE(offset);
	struct cokern_seat *seat = region->seat;
	u64 seats, others;

	if (!seat)
		return;
	/* A later waker finds no sleeper, and counts on us. */
	preempt_disable();
	seats = xchg(&seat->hall->sleepers[line], 0);
	for (others = seats & ~BIT_ULL(seat->index); others; others &= others - 1)
		cokern_seat_ring(seat, __ffs64(others), line);
	/* There the queue's lock sleeps. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		preempt_enable();
	if (seats & BIT_ULL(seat->index))
		wake_up_all(&region->lines[line]);
	if (!IS_ENABLED(CONFIG_PREEMPT_RT))
		preempt_enable();
}
EXPORT_SYMBOL_GPL(cokern_region_ring);

u32 cokern_region_departures(const struct cokern_region *region)
{
	/* Pairs with the count, which goes up after the members are struck off. */
	return region->seat ? virt_load_acquire(&region->seat->hall->departures) : 0;
}
EXPORT_SYMBOL_GPL(cokern_region_departures);

/* The word at @offset, if this kernel can sleep on it. */
u32 *cokern_region_word(struct cokern_region *region, u64 offset)
{
	if (!region->seat)
		return ERR_PTR(-EROFS);
	if (!IS_ALIGNED(offset, sizeof(u32)))
		return ERR_PTR(-EINVAL);
	return cokern_region_at(region, offset, sizeof(u32));
}

bool cokern_region_differs(struct cokern_region *region, const u32 *word,
			   const struct cokern_wait *state)
{
	return READ_ONCE(*word) != state->expected ||
	       cokern_region_departures(region) != state->departures;
}

static bool differs_or_will_ring(struct cokern_region *region, const u32 *word,
				 const struct cokern_wait *state)
{
	if (cokern_region_differs(region, word, state))
		return true;
	ask_for_ring(region, COKERN_WORD_LINE(state->offset));
	return cokern_region_differs(region, word, state);
}

/* @word is the one at @state->offset. */
int cokern_region_wait(struct cokern_region *region, const u32 *word,
		       const struct cokern_wait *state)
{
	wait_queue_head_t *line = &region->lines[COKERN_WORD_LINE(state->offset)];
	ktime_t timeout = min_t(u64, state->timeout, KTIME_MAX);
	int ret;

	ret = wait_event_interruptible_hrtimeout(*line, differs_or_will_ring(region, word, state),
						 timeout);
	if (ret == -ETIME)
		return -ETIMEDOUT;
	/* A restart would begin the timeout afresh. */
	return ret ? -EINTR : 0;
}

static int listener_wake(wait_queue_entry_t *wait, unsigned int mode, int sync, void *key)
{
	struct cokern_listener *listener = container_of(wait, struct cokern_listener, wait);

	ask_for_ring(listener->region, listener->line);
	listener->rung(listener);
	return 0;
}

/* The caller has set @listener->rung. This is a full barrier. */
int cokern_listener_start(struct cokern_listener *listener, struct cokern_region *region,
			  u64 offset)
{
	if (!region->seat)
		return -EROFS;
	if (!IS_ALIGNED(offset, sizeof(u32)) || offset >= region->size)
		return -EINVAL;
	listener->region = region;
	listener->line = COKERN_WORD_LINE(offset);
	init_waitqueue_func_entry(&listener->wait, listener_wake);
	add_wait_queue(&region->lines[listener->line], &listener->wait);
	ask_for_ring(region, listener->line);
	return 0;
}
EXPORT_SYMBOL_GPL(cokern_listener_start);

void cokern_listener_stop(struct cokern_listener *listener)
{
	remove_wait_queue(&listener->region->lines[listener->line], &listener->wait);
}
EXPORT_SYMBOL_GPL(cokern_listener_stop);
