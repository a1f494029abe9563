// SPDX-License-Identifier: GPL-2.0
/*
 * Shows the host's time in sysfs, as CLOCK_MONOTONIC_RAW here and the host's
 * CLOCK_MONOTONIC and CLOCK_REALTIME at one recent moment. The agent steers by it.
 */
#include <linux/device.h>
#include <linux/math64.h>

#include "../common/tsc.h"
#include "clock.h"
#include "host.h"

/* If it is older, the host has stalled or the two kernels' TSCs differ. */
#define OLDEST_MS	(4 * MSEC_PER_SEC)

static bool read_host_time(struct cokern_time *copy)
{
	struct cokern_time *shared = &cokern_control->time;

	/* Pairs with the host's second write of the sequence. */
	copy->sequence = virt_load_acquire(&shared->sequence);
	copy->tsc = READ_ONCE(shared->tsc);
	copy->monotonic = READ_ONCE(shared->monotonic);
	copy->real = READ_ONCE(shared->real);
	/* Pairs with its first. */
	virt_rmb();
	return copy->sequence && copy->sequence % 2 == 0 &&
	       copy->sequence == READ_ONCE(shared->sequence);
}

static ssize_t host_time_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct cokern_time host;
	u64 tsc, age;
	ktime_t raw;

	if (!read_host_time(&host))
		return -EAGAIN;
	raw = cokern_read_with_tsc(ktime_get_raw, &tsc);
	age = tsc - host.tsc;
	if (age >= (u64)OLDEST_MS * tsc_khz)
		return -EAGAIN;
	raw = ktime_sub_ns(raw, mul_u64_u32_div(age, NSEC_PER_MSEC, tsc_khz));
	return sysfs_emit(buf, "%lld %lld %lld\n", ktime_to_ns(raw), host.monotonic, host.real);
}
static DEVICE_ATTR_RO(host_time);

static struct attribute *clock_attributes[] = {
	&dev_attr_host_time.attr,
	NULL
};

static const struct attribute_group clock_group = {
	.attrs = clock_attributes,
};

const struct attribute_group *cokern_clock_groups[] = {
	&clock_group,
	NULL
};
