/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_CLOCK_H
#define _COKERN_CLOCK_H

#include <linux/workqueue.h>

#include "../../abi/cokern_control.h"

/**
 * struct cokern_clock - tells one guest the host's time
 * @work: pending from the start to the stop
 * @shared: in the guest's control area
 * @sequence: as published, but out of the guest's reach
 */
struct cokern_clock {
	struct delayed_work work;
	struct cokern_time *shared;
	u32 sequence;
};

void cokern_clock_init(struct cokern_clock *clock);
void cokern_clock_start(struct cokern_clock *clock, struct cokern_time *shared);
void cokern_clock_stop(struct cokern_clock *clock);

#endif
