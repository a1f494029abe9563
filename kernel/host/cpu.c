// SPDX-License-Identifier: GPL-2.0
/*
 * Takes CPUs from the host and gives them back, through CPU hotplug.
 */
#include <linux/cpu.h>
#include <linux/cpuhotplug.h>
#include <linux/delay.h>
#include <linux/semaphore.h>
#include <asm/cpufeature.h>
#include <asm/msr.h>
#include <asm/smp.h>

#include "../common/doorbell.h"
#include "../compat.h"
#include "cpu.h"
#include "stub.h"

#define RECLAIM_TRIES		100
#define RECLAIM_RETRY_MS	100
#define XAPIC_BROADCAST		0xff

/*
 * A kernel that starts a CPU writes to the CMOS through an index port, so only
 * one kernel may at a time. A semaphore, as a booting guest holds it between
 * system calls.
 */
static struct semaphore hotplug_turn;
static enum cpuhp_state hotplug_state;

static const struct {
	unsigned int feature;
	u32 index;
} clock_msrs[] = {
	{ X86_FEATURE_HWP,		MSR_HWP_REQUEST },
	{ X86_FEATURE_CPPC,		MSR_AMD_CPPC_REQ },
	{ X86_FEATURE_EST,		MSR_IA32_PERF_CTL },
	{ X86_FEATURE_HW_PSTATE,	MSR_AMD_PERF_CTL },
};

/* cpufreq leaves an offline CPU at its lowest clock, and a guest has no driver to raise it. */
static unsigned int save_clock(unsigned int cpu, struct cokern_msr *saved)
{
	unsigned int i, count = 0;

	for (i = 0; i < ARRAY_SIZE(clock_msrs); i++) {
		saved[count].index = clock_msrs[i].index;
		if (cpu_has(&cpu_data(cpu), clock_msrs[i].feature) &&
		    !rdmsrl_safe_on_cpu(cpu, clock_msrs[i].index, &saved[count].value))
			count++;
	}
	return count;
}

/*
 * The host broadcasts IPIs as long as every CPU that it has ever started is
 * present, and those would reach the guest. It looks again at the end of each
 * attempt to start a CPU, and an absent one fails that attempt with EINVAL.
 * Being absent also stops anyone from putting it online by hand.
 */
static int hide_cpu(unsigned int cpu)
{
	int ret;

	set_cpu_present(cpu, false);
	ret = add_cpu(cpu);
	if (ret == -EINVAL)
		return 0;
	/* Otherwise hotplug is disabled, or somebody has put it online again. */
	return ret < 0 ? ret : -EBUSY;
}

static void return_cpu(unsigned int cpu)
{
	unsigned int tries = RECLAIM_TRIES;
	int ret;

	set_cpu_present(cpu, true);
	/* Others disable hotplug for a moment, such as to probe a PCI device. */
	while ((ret = add_cpu(cpu)) == -EBUSY && --tries)
		msleep(RECLAIM_RETRY_MS);
	if (ret < 0)
		pr_err("CPU %u stays offline (error %d): write 1 to its online file in sysfs\n",
		       cpu, ret);
}

static int take_cpu(unsigned int cpu)
{
	struct cokern_msr clock[ARRAY_SIZE(clock_msrs)];
	unsigned int clock_count;
	int ret;

	if (!cpu_online(cpu))
		return -EBUSY;
	clock_count = save_clock(cpu, clock);
	ret = remove_cpu(cpu);
	/* A positive result means that it was offline already. */
	if (ret)
		return ret < 0 ? ret : -EBUSY;

	ret = hide_cpu(cpu);
	if (!ret)
		ret = cokern_stub_park_cpu(cpu_physical_id(cpu), clock, clock_count);
	if (ret)
		return_cpu(cpu);
	return ret;
}

/* On success @cpu is offline, absent and parked in the stub. */
int cokern_cpu_lend(unsigned int cpu)
{
	int ret;

	if (cpu >= nr_cpu_ids || !cpu_possible(cpu) || cpu == COKERN_BELL_CPU ||
	    !cpu_is_hotpluggable(cpu))
		return -EINVAL;
	if (down_interruptible(&hotplug_turn))
		return -ERESTARTSYS;
	ret = take_cpu(cpu);
	up(&hotplug_turn);
	return ret;
}

/* @cpu must be parked in the stub. */
void cokern_cpu_reclaim(unsigned int cpu)
{
	down(&hotplug_turn);
	return_cpu(cpu);
	up(&hotplug_turn);
}

/* Until the release, neither the host nor another guest starts or stops a CPU. */
int cokern_cpu_hold_hotplug(void)
{
	if (down_interruptible(&hotplug_turn))
		return -ERESTARTSYS;
	cpu_hotplug_disable();
	return 0;
}

void cokern_cpu_release_hotplug(void)
{
	cpu_hotplug_enable();
	up(&hotplug_turn);
}

u32 cokern_cpu_spare_apic_id(void)
{
	DECLARE_BITMAP(used, XAPIC_BROADCAST) = {};
	u32 spare, highest = XAPIC_BROADCAST;
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		u32 id = cpu_physical_id(cpu);

		if (id < XAPIC_BROADCAST)
			__set_bit(id, used);
		else if (id != BAD_APICID)
			highest = max(highest, id);
	}
	spare = find_first_zero_bit(used, XAPIC_BROADCAST);
	return spare < XAPIC_BROADCAST ? spare : highest + 1;
}

/* Linux 6.1 can be told to let the boot CPU go offline. */
static int keep_bell_cpu(unsigned int cpu)
{
	return cpu == COKERN_BELL_CPU ? -EBUSY : 0;
}

int cokern_cpu_init(void)
{
	int ret;

	sema_init(&hotplug_turn, 1);
	ret = cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "cokern:online", NULL, keep_bell_cpu);
	if (ret < 0)
		return ret;
	hotplug_state = ret;
	return 0;
}

void cokern_cpu_uninit(void)
{
	cpuhp_remove_state_nocalls(hotplug_state);
}
