// SPDX-License-Identifier: GPL-2.0
/*
 * Fragments RAM as a long uptime does: with scattered pages that cannot move.
 */
#include <linux/gfp.h>
#include <linux/memory_hotplug.h>
#include <linux/mm.h>
#include <linux/sizes.h>

#include "actions.h"

#define STRIDE		(SZ_16M / PAGE_SIZE)
/* A kernel needs one long run, so each period begins with a gap. */
#define PERIOD		(SZ_512M / PAGE_SIZE)
#define GAP		(SZ_128M / PAGE_SIZE)

static LIST_HEAD(pinned);

/* For a lab whose RAM is all below 4 GiB. A page that cannot be had is as good as pinned. */
int test_pin_pages(void)
{
	unsigned long pfn;

	for (pfn = 0; pfn < PHYS_PFN(SZ_4G); pfn += STRIDE) {
		struct page *page = pfn_to_online_page(pfn);

		if (!page || PageReserved(page) || pfn % PERIOD < GAP)
			continue;
		if (!alloc_contig_range(pfn, pfn + 1, MIGRATE_MOVABLE, GFP_KERNEL | __GFP_NOWARN))
			list_add(&page->lru, &pinned);
	}
	return list_empty(&pinned) ? -ENOMEM : 0;
}

void test_unpin_pages(void)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &pinned, lru) {
		list_del(&page->lru);
		__free_page(page);
	}
}
