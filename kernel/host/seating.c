// SPDX-License-Identifier: GPL-2.0
/*
 * Who has each seat of a region or a link, and where each is rung. Everything
 * here runs under attach.c's lock.
 */
#include "attach.h"
#include "guard.h"
#include "pace.h"
#include "seating.h"
#include "share.h"

void cokern_seating_set_target(struct cokern_share *share, unsigned int seat, u64 target)
{
	unsigned int other;

	for (other = 0; other < COKERN_MAX_SEATS; other++) {
		struct cokern_slot *slot = share->guests[other];

		if (other != seat && slot && slot->owner->guard)
			cokern_guard_change_bell(slot->owner->guard, share->targets[seat], target);
	}
	WRITE_ONCE(share->targets[seat], target);
	WRITE_ONCE(share->directory->targets[seat], target);
}

static bool has_guests(struct cokern_share *share)
{
	return memchr_inv(share->guests, 0, sizeof(share->guests));
}

/* A vector is scarce, so a region has one only while a guest could ring it. */
static int open_host_bell(struct cokern_share *share)
{
	int ret;

	snprintf(share->bell_name, sizeof(share->bell_name), "cokern-shm-%s", share->region->name);
	ret = cokern_seat_open(&share->seat, COKERN_BELL_CPU, cokern_region_on_line, share->region,
			       share->bell_name);
	if (!ret)
		cokern_seating_set_target(share, COKERN_HOST_SEAT, share->seat.bell.target);
	return ret;
}

static void close_host_bell(struct cokern_share *share)
{
	struct cokern_doorbell *doorbell = share->seat.bell.shared;

	cokern_seating_set_target(share, COKERN_HOST_SEAT, 0);
	cokern_bell_close(&share->seat.bell);
	/* A mark that was left would hold back the next guest's IPI. */
	memset(doorbell->pending, 0, sizeof(doorbell->pending));
}

/* Guarded guests pay for a region's doorbells, so only while one of them could have rung. */
static void follow_guards(struct cokern_share *share)
{
	bool has_guard = false;
	unsigned int seat;

	for (seat = 0; seat < COKERN_MAX_SEATS; seat++)
		has_guard |= share->guests[seat] && share->guests[seat]->owner->guard;
	WRITE_ONCE(share->seat.bell.on_served, has_guard ? cokern_pace_charge : NULL);
}

/* Writes the seat into the slot's offer. */
int cokern_seating_take(struct cokern_share *share, struct cokern_slot *slot)
{
	unsigned int end = share->region ? COKERN_MAX_SEATS : 1 + COKERN_LINK_SEATS;
	unsigned int seat = COKERN_HOST_SEAT + 1;
	int ret;

	if (share->closed)
		return -EPIPE;
	while (seat < end && share->guests[seat])
		seat++;
	if (seat == end)
		return -EUSERS;
	if (share->region && !has_guests(share)) {
		ret = open_host_bell(share);
		if (ret)
			return ret;
	}
	share->guests[seat] = slot;
	follow_guards(share);
	slot->offer.seat = seat;
	slot->offer.hall = __pa(share->seat.hall);
	return 0;
}

/* Those who stay in a region now take over the guest's locks. */
void cokern_seating_leave(struct cokern_share *share, unsigned int seat)
{
	share->guests[seat] = NULL;
	follow_guards(share);
	if (!share->region)
		return;
	if (!has_guests(share))
		close_host_bell(share);
	cokern_seat_dismiss_kernel(&share->seat, seat);
	cokern_region_wake_all(share->region);
}
