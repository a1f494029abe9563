// SPDX-License-Identifier: GPL-2.0
/*
 * Takes physical ranges from the page allocator and gives them back.
 * Userspace chooses which ranges to try.
 */
#include <linux/gfp.h>
#include <linux/highmem.h>
#include <linux/memory_hotplug.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/workqueue.h>

#include "../../abi/cokern_ioctl.h"
#include "../compat.h"
#include "ram.h"
#include "spread.h"

#define BLOCK_PAGES	(COKERN_BLOCK_SIZE / PAGE_SIZE)
/* A multiple of the largest free page, so that no two slices share one. */
#define SLICE_PAGES	(SZ_32M / PAGE_SIZE)
/* alloc_contig_range() heeds no watermark. Userspace keeps a wider margin than this. */
#define HOST_FLOOR	(SZ_64M / PAGE_SIZE)
/* Nothing tells us when a page is unpinned. */
#define HELD_POLL	(HZ / 10)

/* Slice i is from frame bounds[i] to bounds[i + 1]. */
struct taking {
	unsigned long bounds[COKERN_SPREAD_MAX + 1];
	int errors[COKERN_SPREAD_MAX];
};

struct returning {
	struct xarray *blocks;
	unsigned int parts;
};

static void free_held_blocks(struct work_struct *work);

/* The first page of each block that I/O or a device still held when its guest was reclaimed. */
static LIST_HEAD(held_blocks);
static DEFINE_MUTEX(held_lock);
static DECLARE_DELAYED_WORK(held_work, free_held_blocks);

/* Returns NULL for a hole. The page stays lent while the guest exists or @ram->lock is held. */
struct page *cokern_ram_page(struct cokern_ram *ram, u64 address)
{
	struct page *first = xa_load(&ram->blocks, address / COKERN_BLOCK_SIZE);

	return first ? first + PHYS_PFN(address) % BLOCK_PAGES : NULL;
}

bool cokern_ram_can_spare(unsigned long pages)
{
	return si_mem_available() >= pages + HOST_FLOOR;
}

/* Back ends pin these pages for long, which ZONE_MOVABLE does not allow. */
static bool range_is_lendable(unsigned long start, unsigned long end)
{
	struct zone *zone = NULL;
	unsigned long pfn;

	for (pfn = start; pfn < end; pfn++) {
		struct page *page = pfn_to_online_page(pfn);

		if (!page || PageReserved(page) || page_zonenum(page) == ZONE_MOVABLE)
			return false;
		if (zone && page_zone(page) != zone)
			return false;
		zone = page_zone(page);
	}
	return true;
}

/* Only a guess, as nothing holds the pages still. */
static bool range_looks_movable(unsigned long start, unsigned long end)
{
	unsigned long pfn;

	for (pfn = start; pfn < end; pfn++)
		if (page_count(pfn_to_page(pfn)) && !PageLRU(pfn_to_page(pfn)))
			return false;
	return true;
}

static void zero_block(struct page *first)
{
	unsigned int i;

	for (i = 0; i < BLOCK_PAGES; i++)
		clear_highpage(first + i);
}

/* Page by page, so that one that is still pinned for I/O is freed when that ends. */
static void free_block(struct page *first)
{
	unsigned int i;

	for (i = 0; i < BLOCK_PAGES; i++)
		put_page(first + i);
}

/* The block is unmapped, so once it is idle, nothing new can take hold. */
static bool block_is_idle(struct page *first)
{
	unsigned int i;

	for (i = 0; i < BLOCK_PAGES; i++)
		if (page_ref_count(first + i) != 1)
			return false;
	return true;
}

/* Only an idle one: a write in flight would put the zeros on a disk, and a read undo them. */
static void wipe_and_free_block(struct page *first)
{
	if (!want_init_on_free())
		zero_block(first);
	free_block(first);
}

static void free_held_blocks(struct work_struct *work)
{
	struct page *first, *next;

	mutex_lock(&held_lock);
	list_for_each_entry_safe(first, next, &held_blocks, lru) {
		if (block_is_idle(first)) {
			list_del(&first->lru);
			wipe_and_free_block(first);
		}
		cond_resched();
	}
	if (!list_empty(&held_blocks))
		queue_delayed_work(system_long_wq, &held_work, HELD_POLL);
	mutex_unlock(&held_lock);
}

static void free_block_when_idle(struct page *first)
{
	if (block_is_idle(first)) {
		wipe_and_free_block(first);
		return;
	}
	mutex_lock(&held_lock);
	list_add(&first->lru, &held_blocks);
	queue_delayed_work(system_long_wq, &held_work, HELD_POLL);
	mutex_unlock(&held_lock);
}

/* What is held even now goes back when that ends, but not zeroed. */
void cokern_ram_uninit(void)
{
	struct page *first, *next;

	flush_delayed_work(&held_work);
	cancel_delayed_work_sync(&held_work);
	list_for_each_entry_safe(first, next, &held_blocks, lru) {
		list_del(&first->lru);
		free_block(first);
	}
}

/* With init_on_alloc, it is alloc_contig_range() that zeroes. */
static void take_slice(void *job, unsigned int slice)
{
	struct taking *taking = job;
	unsigned long pfn = taking->bounds[slice], end = taking->bounds[slice + 1];

	taking->errors[slice] = alloc_contig_range(pfn, end, ACR_FLAGS_NONE,
						   GFP_KERNEL | __GFP_NOWARN);
	if (taking->errors[slice] || want_init_on_alloc(GFP_KERNEL))
		return;
	for (; pfn < end; pfn += BLOCK_PAGES) {
		zero_block(pfn_to_page(pfn));
		cond_resched();
	}
}

/*
 * Takes all of the range, zeroed, or none. One that is likely to fail stays
 * whole, so that it fails before anything is zeroed.
 */
static bool take_range(unsigned long start, unsigned long end)
{
	unsigned long share = DIV_ROUND_UP(end - start, cokern_spread_width());
	unsigned long step = round_up(share, SLICE_PAGES);
	struct taking taking = { .bounds = { start } };
	unsigned long *bounds = taking.bounds;
	unsigned int slices = 0, i;

	if (step < end - start && IS_ALIGNED(start, SLICE_PAGES) && range_looks_movable(start, end))
		for (; bounds[slices] + step < end; slices++)
			bounds[slices + 1] = bounds[slices] + step;
	bounds[++slices] = end;

	cokern_spread(slices, take_slice, &taking);
	/* One slice may have been moving pages into another. */
	for (i = 0; slices > 1 && i < slices; i++) {
		if (taking.errors[i])
			take_slice(&taking, i);
		if (taking.errors[i])
			break;
	}
	if (!memchr_inv(taking.errors, 0, sizeof(taking.errors)))
		return true;
	for (i = 0; i < slices; i++)
		if (!taking.errors[i])
			free_contig_range(bounds[i], bounds[i + 1] - bounds[i]);
	return false;
}

static int record_blocks(struct cokern_ram *ram, unsigned long start, unsigned long end)
{
	unsigned long pfn;
	int ret = 0;

	for (pfn = start; pfn < end; pfn += BLOCK_PAGES) {
		struct page *first = pfn_to_page(pfn);

		if (!ret)
			ret = xa_insert(&ram->blocks, pfn / BLOCK_PAGES, first, GFP_KERNEL);
		if (ret)
			free_block(first);
		cond_resched();
	}
	return ret;
}

/*
 * Lends exactly this range, zeroed. EBUSY means that it cannot be had and that
 * nothing changed. After ENOMEM a part of it may be lent.
 */
int cokern_ram_lend(struct cokern_ram *ram, u64 start, u64 size)
{
	unsigned long first = PHYS_PFN(start), count = PHYS_PFN(size);
	int ret;

	if (!size || !IS_ALIGNED(start | size, COKERN_BLOCK_SIZE) || start >= MAXMEM ||
	    size > MAXMEM - start)
		return -EINVAL;
	if (!cokern_ram_can_spare(count))
		return -ENOSPC;
	if (!range_is_lendable(first, first + count))
		return -EBUSY;

	if (!take_range(first, first + count))
		return fatal_signal_pending(current) ? -EINTR : -EBUSY;

	down_write(&ram->lock);
	ret = record_blocks(ram, first, first + count);
	ram->end = max_t(loff_t, ram->end, start + size);
	up_write(&ram->lock);
	return ret;
}

static void return_part(void *job, unsigned int part)
{
	struct returning *returning = job;
	struct page *first;
	unsigned long block;

	xa_for_each(returning->blocks, block, first) {
		if (block % returning->parts == part)
			free_block_when_idle(first);
		cond_resched();
	}
}

/*
 * No CPU may be running the guest. Faults map pages under the lock, so none
 * can be mapped after this; a back end that touches one gets SIGBUS or EFAULT.
 */
void cokern_ram_reclaim(struct cokern_ram *ram)
{
	struct returning returning = { &ram->blocks, cokern_spread_width() };

	down_write(&ram->lock);
	unmap_mapping_range(ram->file->f_mapping, 0, 0, true);
	cokern_spread(returning.parts, return_part, &returning);
	xa_destroy(&ram->blocks);
	up_write(&ram->lock);
}
