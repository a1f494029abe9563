/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_TSC_H
#define _COKERN_TSC_H

#include <linux/ktime.h>
#include <asm/msr.h>
#include <asm/tsc.h>

#define COKERN_TSC_TRIES 3

/*
 * Reads a clock, and sets @tsc to the same moment: the TSC is the one time that
 * kernels share. The quickest try counts, as anything may interrupt one.
 */
static inline ktime_t cokern_read_with_tsc(ktime_t (*read_clock)(void), u64 *tsc)
{
	u64 quickest = U64_MAX;
	unsigned int tries;
	ktime_t time = 0;

	for (tries = 0; tries < COKERN_TSC_TRIES; tries++) {
		u64 start = rdtsc_ordered();
		ktime_t now = read_clock();
		u64 took = rdtsc_ordered() - start;

		if (took <= quickest) {
			quickest = took;
			time = now;
			*tsc = start + took / 2;
		}
	}
	return time;
}

#endif
