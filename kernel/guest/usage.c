// SPDX-License-Identifier: GPL-2.0
/*
 * Tells the host what this kernel has used, when it asks. The answer rings no
 * doorbell, so that it is not among the exits and doorbells that are counted.
 */
#include <linux/blk_types.h>
#include <linux/kernel_stat.h>
#include <linux/mm.h>
#include <linux/netdevice.h>
#include <linux/vmstat.h>
#include <linux/workqueue.h>

#include "../common/doorbell.h"
#include "host.h"
#include "usage.h"

static void count_cpus(struct cokern_usage *usage)
{
	struct kernel_cpustat times;
	const u64 *time = times.cpustat;
	unsigned int cpu;

	for_each_online_cpu(cpu) {
		kcpustat_cpu_fetch(&times, cpu);
		usage->busy += time[CPUTIME_USER] + time[CPUTIME_NICE] + time[CPUTIME_SYSTEM] +
			       time[CPUTIME_IRQ] + time[CPUTIME_SOFTIRQ];
	}
	usage->uptime = ktime_get_ns();
}

static void count_memory(struct cokern_usage *usage)
{
	usage->memory_total = PFN_PHYS(totalram_pages());
	usage->memory_available = PFN_PHYS(si_mem_available());
}

static void count_disks(struct cokern_usage *usage)
{
	/* Too large for the stack, and a work item never runs twice at once. */
	static unsigned long events[NR_VM_EVENT_ITEMS];

	all_vm_events(events);
	usage->disk_read = (u64)events[PGPGIN] << SECTOR_SHIFT;
	usage->disk_written = (u64)events[PGPGOUT] << SECTOR_SHIFT;
}

static void count_network(struct cokern_usage *usage)
{
	struct rtnl_link_stats64 stats;
	struct net_device *dev;

	rcu_read_lock();
	for_each_netdev_rcu(&init_net, dev) {
		/* A bridge, a VLAN or a tunnel would count the same bytes again. */
		if (dev->flags & IFF_LOOPBACK || dev->rtnl_link_ops)
			continue;
		dev_get_stats(dev, &stats);
		usage->network_received += stats.rx_bytes;
		usage->network_sent += stats.tx_bytes;
	}
	rcu_read_unlock();
}

static void answer(struct work_struct *work)
{
	struct cokern_meter *meter = &cokern_control->meter;
	u32 asked = READ_ONCE(meter->asked);
	struct cokern_usage usage = {};

	/* The host may be reading. */
	if (asked == READ_ONCE(meter->answered))
		return;
	count_cpus(&usage);
	count_memory(&usage);
	count_disks(&usage);
	count_network(&usage);
	cokern_bell_count(&usage.doorbells_sent, &usage.doorbells_received);
	meter->usage = usage;
	/* Pairs with the host's read of the number, after which it copies the figures. */
	virt_store_release(&meter->answered, asked);
}

static DECLARE_WORK(answer_work, answer);

void cokern_usage_on_ring(void)
{
	struct cokern_meter *meter = &cokern_control->meter;

	if (READ_ONCE(meter->asked) != READ_ONCE(meter->answered))
		schedule_work(&answer_work);
}
