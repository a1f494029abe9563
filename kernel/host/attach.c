// SPDX-License-Identifier: GPL-2.0
/*
 * Offers regions and links to a guest through its table, and reads its answers.
 *
 * A guest chooses where it takes a share's IPIs, but its peers learn that from
 * the host, which checks it first. So no guest can aim another's IPIs.
 */
#include <linux/file.h>
#include <linux/mutex.h>

#include "attach.h"
#include "guard.h"
#include "lines.h"
#include "linkfile.h"
#include "seating.h"
#include "share.h"

/* Guards every guest's attachments and every share's seats. Nothing under it waits for a guest. */
static DEFINE_MUTEX(seats_lock);

/* The first after @slot, or the first of all for NULL. NULL follows the last. */
static struct cokern_slot *next_used(struct cokern_attachments *attachments,
				     struct cokern_slot *slot)
{
	struct cokern_slot *end = attachments->slots + COKERN_MAX_ATTACHMENTS;

	for (slot = slot ? slot + 1 : attachments->slots; slot < end; slot++)
		if (slot->share)
			return slot;
	return NULL;
}

static struct cokern_attachment *entry_of(struct cokern_slot *slot)
{
	return &slot->owner->control->attachments[slot - slot->owner->slots];
}

static bool is_seated(struct cokern_slot *slot)
{
	return slot->offer.seat != COKERN_NO_SEAT;
}

static void tell_guest(struct cokern_attachments *attachments)
{
	attachments->has_news = !attachments->listens;
	if (attachments->listens)
		cokern_lines_ring(attachments->lines, COKERN_LINE_SHARES);
}

static void write_entry(struct cokern_slot *slot)
{
	struct cokern_attachment *entry = entry_of(slot);

	entry->offer = slot->offer;
	if (slot->share->closed)
		WRITE_ONCE(entry->closed, slot->serial);
	/* Pairs with the guest's read of the serial, after which it copies the offer. */
	virt_store_release(&entry->serial, slot->serial);
}

/* The other end is rung no more, so it can give up its vector once it hears of this. */
static void close_link(struct cokern_share *share)
{
	unsigned int seat;

	share->closed = true;
	for (seat = 1; seat <= COKERN_LINK_SEATS; seat++) {
		struct cokern_slot *other = share->guests[seat];

		cokern_seating_set_target(share, seat, 0);
		if (other && other->owner->control) {
			WRITE_ONCE(entry_of(other)->closed, other->serial);
			tell_guest(other->owner);
		}
	}
}

/* The guest can no longer touch the share. */
static void vacate(struct cokern_slot *slot)
{
	struct cokern_share *share = slot->share;

	if (is_seated(slot)) {
		cokern_seating_leave(share, slot->offer.seat);
		if (!share->region && !share->closed)
			close_link(share);
	}
	slot->share = NULL;
	cokern_share_put(share);
}

static void publish_target(struct cokern_slot *slot)
{
	struct cokern_attachment *entry = entry_of(slot);
	struct cokern_share *share = slot->share;
	u64 target;

	/* Pairs with the guest's write of its acceptance, which follows that of the target. */
	if (virt_load_acquire(&entry->accepted) != slot->serial)
		return;
	target = READ_ONCE(entry->target);
	if (!cokern_lines_is_guests_target(slot->owner->lines, target)) {
		cokern_lines_fault(slot->owner->lines, COKERN_FAULT_BAD_TARGET);
		return;
	}
	cokern_seating_set_target(share, slot->offer.seat, target);
	/* This also delivers what was marked for it while it had no target. */
	cokern_seat_announce(&share->seat);
}

/* A guarded guest's word is not enough: its CPUs must be unable to reach the link. */
static bool has_let_go(struct cokern_slot *slot)
{
	struct cokern_attachments *owner = slot->owner;

	if (READ_ONCE(entry_of(slot)->released) != slot->serial)
		return false;
	if (!owner->guard)
		return true;
	if (!slot->unmapped) {
		if (WARN_ON(cokern_guard_map_share(owner->guard, slot->share, COKERN_ACCESS_NONE)))
			return false;
		slot->unmapped = cokern_guard_ask_flush(owner->guard);
		WRITE_ONCE(owner->control->flushes, slot->unmapped);
		tell_guest(owner);
	}
	return cokern_guard_has_flushed(owner->guard, slot->unmapped);
}

static void read_answers(struct work_struct *work)
{
	struct cokern_attachments *attachments = container_of(work, typeof(*attachments), work);
	struct cokern_slot *slot = NULL;

	mutex_lock(&seats_lock);
	while ((slot = next_used(attachments, slot))) {
		if (!attachments->control || !is_seated(slot))
			continue;
		if (slot->share->closed) {
			if (has_let_go(slot))
				vacate(slot);
		} else if (!slot->share->targets[slot->offer.seat]) {
			publish_target(slot);
		}
	}
	mutex_unlock(&seats_lock);
}

static void describe(struct cokern_offer *offer, struct cokern_share *share,
		     const struct cokern_link_ends *ends)
{
	*offer = (struct cokern_offer){
		.kind		= share->region ? COKERN_SHARE_REGION : COKERN_SHARE_LINK,
		.seat		= COKERN_NO_SEAT,
		.size		= share->size,
		.directory	= __pa(share->directory),
	};
	if (share->region) {
		offer->number = share->region->number;
		strscpy(offer->name, share->region->name, sizeof(offer->name));
	} else {
		offer->ends = *ends;
	}
}

static void tell_guard(struct cokern_guard *guard, struct cokern_slot *slot)
{
	enum cokern_access access = is_seated(slot) ? COKERN_ACCESS_SEAT : COKERN_ACCESS_READ;
	unsigned int seat;

	WARN_ON(cokern_guard_map_share(guard, slot->share, access));
	for (seat = 0; is_seated(slot) && seat < COKERN_MAX_SEATS; seat++)
		cokern_guard_change_bell(guard, 0, slot->share->targets[seat]);
}

/* Returns the slot's index. */
static int add(struct cokern_attachments *attachments, struct file *file,
	       const struct cokern_link_ends *ends)
{
	struct cokern_region *region = cokern_region_of_file(file);
	struct cokern_share *share = region ? region->share : cokern_linkfile_share(file);
	struct cokern_slot *slot = NULL;
	int index, ret;

	if (!share)
		return -EBADF;
	while ((slot = next_used(attachments, slot)))
		if (slot->share == share)
			return -EEXIST;
	for (index = 0; attachments->slots[index].share; )
		if (++index == COKERN_MAX_ATTACHMENTS)
			return -EMFILE;

	/* What can fail comes before the guest can reach anything. */
	ret = attachments->guard ?
	      cokern_guard_map_share(attachments->guard, share, COKERN_ACCESS_NONE) : 0;
	if (ret)
		return ret;
	slot = &attachments->slots[index];
	*slot = (struct cokern_slot){ .owner = attachments };
	describe(&slot->offer, share, ends);
	ret = file->f_mode & FMODE_WRITE ? cokern_seating_take(share, slot) : 0;
	if (ret)
		return ret;
	cokern_share_get(share);
	slot->share = share;
	slot->serial = ++attachments->last_serial ?: ++attachments->last_serial;
	if (attachments->guard)
		tell_guard(attachments->guard, slot);
	if (attachments->control) {
		write_entry(slot);
		tell_guest(attachments);
	}
	return index;
}

/* At any time before the guest is silenced. */
int cokern_attachments_add(struct cokern_attachments *attachments,
			   const struct cokern_attach *request)
{
	struct file *file = fget(request->descriptor);
	int ret;

	if (!file)
		return -EBADF;
	mutex_lock(&seats_lock);
	ret = add(attachments, file, &request->ends);
	mutex_unlock(&seats_lock);
	fput(file);
	return ret;
}

/* Nobody can attach it any more, so an end that is alone would wait for ever. */
void cokern_attachments_seal_link(struct cokern_share *share)
{
	mutex_lock(&seats_lock);
	/* Seats are taken in order, and a link closes when one is left. */
	if (!share->closed && !share->guests[COKERN_LINK_SEATS])
		close_link(share);
	mutex_unlock(&seats_lock);
}

void cokern_attachments_start(struct cokern_attachments *attachments,
			      struct cokern_control *control)
{
	struct cokern_slot *slot = NULL;

	mutex_lock(&seats_lock);
	attachments->control = control;
	while ((slot = next_used(attachments, slot)))
		write_entry(slot);
	mutex_unlock(&seats_lock);
}

void cokern_attachments_booted(struct cokern_attachments *attachments)
{
	mutex_lock(&seats_lock);
	attachments->listens = true;
	if (attachments->has_news)
		tell_guest(attachments);
	mutex_unlock(&seats_lock);
}

/* Its CPUs are about to stop, and after that any IPI to them would reach someone else. */
void cokern_attachments_silence(struct cokern_attachments *attachments)
{
	struct cokern_slot *slot = NULL;

	mutex_lock(&seats_lock);
	attachments->control = NULL;
	attachments->listens = false;
	while ((slot = next_used(attachments, slot)))
		if (is_seated(slot))
			cokern_seating_set_target(slot->share, slot->offer.seat, 0);
	mutex_unlock(&seats_lock);
}

/* Only once no CPU runs the guest and its lines are closed: its peers now take over its locks. */
void cokern_attachments_leave(struct cokern_attachments *attachments)
{
	struct cokern_slot *slot = NULL;

	cancel_work_sync(&attachments->work);
	mutex_lock(&seats_lock);
	while ((slot = next_used(attachments, slot)))
		vacate(slot);
	mutex_unlock(&seats_lock);
}

void cokern_attachments_init(struct cokern_attachments *attachments, struct cokern_lines *lines)
{
	attachments->lines = lines;
	INIT_WORK(&attachments->work, read_answers);
}
