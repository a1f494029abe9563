// SPDX-License-Identifier: GPL-2.0
/*
 * A share's hall: ringing the other kernels, and keeping track of who is there.
 * Garbage in the hall can lose a ring or a member, but aims no IPI or access.
 */
#include <linux/interrupt.h>
#include <asm/cmpxchg.h>

#include "seat.h"

/* Its target never moves, since the others have only the host's copy of it. */
int cokern_seat_open(struct cokern_seat *seat, unsigned int cpu, cokern_line_handler *on_line,
		     void *owner, const char *name)
{
	seat->owner = owner;
	seat->bell.shared = &seat->hall->doorbells[seat->index];
	seat->bell.on_line = on_line;
	seat->bell.is_seat = true;
	return cokern_bell_open(&seat->bell, cpu, IRQF_NOBALANCING, name);
}

/* The host withdraws a target before its CPU stops, so nothing may delay the use of one. */
static void send(struct cokern_seat *seat, unsigned int other)
{
	unsigned long flags;
	u64 target;

	local_irq_save(flags);
	target = READ_ONCE(seat->targets[other]);
	if (cokern_target_has_vector(target))
		cokern_bell_send(target);
	local_irq_restore(flags);
}

/* A seat that has no target yet hears this once it has. Any context but NMI. */
void cokern_seat_ring(struct cokern_seat *seat, unsigned int other, unsigned int line)
{
	preempt_disable();
	if (cokern_bell_mark(&seat->hall->doorbells[other], line))
		send(seat, other);
	preempt_enable();
}

/* Rings even where the line is marked: a kernel may have died between a mark and its IPI. */
void cokern_seat_announce(struct cokern_seat *seat)
{
	unsigned int other;

	for (other = 0; other < COKERN_MAX_SEATS; other++) {
		if (other == seat->index || !READ_ONCE(seat->targets[other]))
			continue;
		cokern_bell_mark(&seat->hall->doorbells[other], COKERN_LINE_ROSTER);
		send(seat, other);
	}
}

int cokern_seat_join(struct cokern_seat *seat, u64 *id)
{
	u64 serial = __xadd(&seat->hall->joins, 1, "lock; ") + 1;
	u64 first = serial << COKERN_MEMBER_SERIAL_SHIFT | COKERN_MEMBER_PRESENT |
		    seat->index << COKERN_MEMBER_SEAT_SHIFT;
	unsigned int index;

	for (index = 0; index < COKERN_MAX_MEMBERS; index++) {
		u64 *place = &seat->hall->members[index];

		if (!READ_ONCE(*place) && !sync_cmpxchg(place, 0, first | index)) {
			*id = first | index;
			return 0;
		}
	}
	return -EUSERS;
}

static u64 *place_of(struct cokern_seat *seat, u64 id)
{
	return &seat->hall->members[id % COKERN_MAX_MEMBERS];
}

bool cokern_seat_has_member(struct cokern_seat *seat, u64 id)
{
	/* Pairs with the dismissal, so that all that the member wrote is seen after it. */
	return id && virt_load_acquire(place_of(seat, id)) == id;
}

static void count_departure(struct cokern_seat *seat)
{
	__xadd(&seat->hall->departures, 1, "lock; ");
	cokern_seat_announce(seat);
}

/* The caller wakes this kernel's own sleepers, here and below. */
void cokern_seat_dismiss(struct cokern_seat *seat, u64 id)
{
	sync_cmpxchg(place_of(seat, id), id, 0);
	count_departure(seat);
}

/* Only once the kernel at seat @other can no longer run. */
void cokern_seat_dismiss_kernel(struct cokern_seat *seat, unsigned int other)
{
	unsigned int index;

	for (index = 0; index < COKERN_MAX_MEMBERS; index++) {
		u64 id = READ_ONCE(seat->hall->members[index]);

		if (id && (id >> COKERN_MEMBER_SEAT_SHIFT) % COKERN_MAX_SEATS == other)
			sync_cmpxchg(&seat->hall->members[index], id, 0);
	}
	count_departure(seat);
}
