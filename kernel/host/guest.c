// SPDX-License-Identifier: GPL-2.0
/*
 * A guest's life: lend, start, stop, reclaim.
 */
#include <linux/iopoll.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <asm/apicdef.h>
#include <asm/smp.h>

#include "cpu.h"
#include "guest.h"
#include "lowmem.h"
#include "stub.h"

/* A guest that takes longer to start its CPUs has hung, and must not hold up the rest. */
#define HOTPLUG_HOLD	(20 * HZ)
#define HALT_WAIT_US	100000
#define HALT_POLL_US	50
/* Within a first MiB that is the guest's own. */
#define GUARDED_LOW_SLOT 0x10000

/* So that the control area is all lent if both its ends are. */
static_assert(sizeof(struct cokern_control) <= COKERN_BLOCK_SIZE);

int cokern_guest_add_guard(struct cokern_guest *guest)
{
	struct cokern_guard *guard;

	/* The guard learns of each share and function as it is added. */
	if (guest->guard || guest->attachments.last_serial || guest->functions.count)
		return -EALREADY;
	guard = cokern_guard_create(&guest->lines);
	if (IS_ERR(guard))
		return PTR_ERR(guard);
	guest->guard = guard;
	guest->attachments.guard = guard;
	return 0;
}

int cokern_guest_lend_cpu(struct cokern_guest *guest, struct cokern_lend_cpu *request)
{
	int ret = cokern_cpu_lend(request->cpu);

	if (ret)
		return ret;
	cpumask_set_cpu(request->cpu, &guest->cpus);
	request->apic_id = cpu_physical_id(request->cpu);
	return 0;
}

int cokern_guest_lend_low_slot(struct cokern_guest *guest, struct cokern_range *range)
{
	if (!guest->guard && !guest->low_slot) {
		guest->low_slot = cokern_lowmem_take();
		if (!guest->low_slot)
			return -ERESTARTSYS;
	}
	range->start = guest->guard ? GUARDED_LOW_SLOT : guest->low_slot;
	range->size = COKERN_LOW_SLOT_SIZE;
	return 0;
}

static void give_back_low_slot(struct cokern_guest *guest)
{
	if (guest->low_slot)
		cokern_lowmem_give_back(guest->low_slot);
	guest->low_slot = 0;
}

static void hotplug_timed_out(struct work_struct *work)
{
	cokern_cpu_release_hotplug();
}

static void release_hotplug(struct cokern_guest *guest)
{
	/* The work releases the hold itself, unless it is cancelled first. */
	if (cancel_delayed_work_sync(&guest->hotplug_timeout))
		cokern_cpu_release_hotplug();
}

static int begin_boot(struct cokern_guest *guest, struct page *control)
{
	int ret;

	guest->control = page_address(control);
	ret = cokern_lines_open(&guest->lines, guest->control);
	if (ret)
		return ret;
	cokern_attachments_start(&guest->attachments, guest->control);
	cokern_clock_start(&guest->clock, &guest->control->time);
	guest->phase = COKERN_BOOTING;
	return 0;
}

/* The host's own feature bit is clear unless it uses five levels itself. */
static u64 supported_start_flags(void)
{
	bool has_la57 = boot_cpu_data.cpuid_level >= 7 && cpuid_ecx(7) & BIT(X86_FEATURE_LA57 % 32);

	return has_la57 ? COKERN_START_LA57 : 0;
}

int cokern_guest_start(struct cokern_guest *guest, const struct cokern_start *start)
{
	struct page *control = cokern_ram_page(guest->ram, start->control);
	int ret;

	if (cpumask_empty(&guest->cpus) || !control || start->flags & ~supported_start_flags() ||
	    !cokern_ram_page(guest->ram, start->control + sizeof(struct cokern_control) - 1) ||
	    !PAGE_ALIGNED(start->control | start->page_table) ||
	    !cokern_ram_page(guest->ram, start->page_table) ||
	    !cokern_ram_page(guest->ram, start->entry) ||
	    !cokern_ram_page(guest->ram, start->argument))
		return -EINVAL;

	/* It cannot reach the CMOS, so it needs no turn, and can hold nobody up. */
	if (guest->guard)
		return cokern_guard_prepare(guest->guard, &guest->cpus, guest->ram) ?:
		       begin_boot(guest, control) ?: cokern_guard_start(guest->guard, start);

	ret = cokern_cpu_hold_hotplug();
	if (ret)
		return ret;
	ret = begin_boot(guest, control);
	if (ret) {
		cokern_cpu_release_hotplug();
		return ret;
	}
	schedule_delayed_work(&guest->hotplug_timeout, HOTPLUG_HOLD);
	return cokern_stub_start_cpu(cpu_physical_id(cpumask_first(&guest->cpus)), start);
}

int cokern_guest_booted(struct cokern_guest *guest)
{
	if (guest->phase != COKERN_BOOTING)
		return -EINVAL;
	guest->phase = COKERN_RUNNING;
	cokern_attachments_booted(&guest->attachments);
	give_back_low_slot(guest);
	release_hotplug(guest);
	return 0;
}

/*
 * Makes the guest's CPUs leave VMX root mode, which would hold INIT back. The
 * count only shortens the wait. Not while it boots: an NMI that finds no IDT
 * resets the machine.
 */
static void halt_by_nmi(struct cokern_guest *guest)
{
	unsigned int cpu;
	u32 halted;

	WRITE_ONCE(guest->control->halted_cpus, 0);
	WRITE_ONCE(guest->control->halt, 1);
	for_each_cpu(cpu, &guest->cpus)
		cokern_ipi_send(cpu_physical_id(cpu), APIC_DM_NMI);
	read_poll_timeout(READ_ONCE, halted, halted >= cpumask_weight(&guest->cpus), HALT_POLL_US,
			  HALT_WAIT_US, false, guest->control->halted_cpus);
}

/*
 * All are reset before any is parked, and the boot CPU is parked first: until
 * it has answered, it may still be starting the others.
 */
static bool park_cpus(struct cokern_guest *guest)
{
	unsigned int cpu;

	for_each_cpu(cpu, &guest->cpus)
		cokern_stub_reset_cpu(cpu_physical_id(cpu));
	for_each_cpu(cpu, &guest->cpus) {
		if (cokern_stub_park_cpu(cpu_physical_id(cpu), NULL, 0)) {
			pr_crit("CPU %u does not answer\n", cpu);
			return false;
		}
	}
	return true;
}

static bool stop_cpus(struct cokern_guest *guest)
{
	if (guest->guard && cokern_guard_end(guest->guard)) {
		pr_crit("a guard does not answer\n");
		return false;
	}
	if (!guest->guard && guest->phase == COKERN_RUNNING)
		halt_by_nmi(guest);
	return park_cpus(guest);
}

/* On success nothing runs the guest any more, and nothing rings to or from it. */
int cokern_guest_stop(struct cokern_guest *guest)
{
	bool started = guest->phase != COKERN_NEW && guest->phase != COKERN_STOPPED;

	cokern_clock_stop(&guest->clock);
	cokern_lines_stop_calls(&guest->lines);
	cokern_attachments_silence(&guest->attachments);
	guest->phase = !started || stop_cpus(guest) ? COKERN_STOPPED : COKERN_STUCK;
	release_hotplug(guest);

	if (guest->phase == COKERN_STUCK)
		return -ETIMEDOUT;
	cokern_lines_close(&guest->lines);
	cokern_attachments_leave(&guest->attachments);
	cokern_functions_release(&guest->functions);
	give_back_low_slot(guest);
	return 0;
}

int cokern_guest_reclaim_cpus(struct cokern_guest *guest)
{
	unsigned int cpu;

	if (guest->phase != COKERN_STOPPED)
		return -EBUSY;
	for_each_cpu(cpu, &guest->cpus)
		cokern_cpu_reclaim(cpu);
	cpumask_clear(&guest->cpus);
	return 0;
}

/*
 * A CPU that did not stop may still write to the guest's RAM, and send its
 * siblings the IPI that halts them. So then nothing at all goes back.
 */
void cokern_guest_reclaim(struct cokern_guest *guest)
{
	if (cokern_guest_stop(guest)) {
		pr_crit("CPUs %*pbl and their RAM stay lent until a reboot\n",
			cpumask_pr_args(&guest->cpus));
		return;
	}
	/* RAM first, since CPUs may have to wait for another guest's boot. */
	cokern_ram_reclaim(guest->ram);
	cokern_guest_reclaim_cpus(guest);
}

struct cokern_guest *cokern_guest_create(void)
{
	struct cokern_guest *guest;
	struct cokern_ram *ram;

	guest = kvzalloc(sizeof(*guest), GFP_KERNEL);
	if (!guest)
		return ERR_PTR(-ENOMEM);
	ram = cokern_ram_create();
	if (IS_ERR(ram)) {
		kvfree(guest);
		return ERR_CAST(ram);
	}
	guest->ram = ram;
	mutex_init(&guest->lock);
	cokern_lines_init(&guest->lines, &guest->cpus, &guest->attachments.work);
	cokern_attachments_init(&guest->attachments, &guest->lines);
	cokern_clock_init(&guest->clock);
	INIT_DELAYED_WORK(&guest->hotplug_timeout, hotplug_timed_out);
	return guest;
}

/* The guest is new or reclaimed, and nobody else can reach it. */
void cokern_guest_destroy(struct cokern_guest *guest)
{
	if (guest->phase == COKERN_STUCK) {
		/* It can still ring, so its handler has to stay. */
		__module_get(THIS_MODULE);
		return;
	}
	if (guest->guard)
		cokern_guard_destroy(guest->guard);
	cokern_lines_uninit(&guest->lines);
	cokern_ram_put(guest->ram);
	mutex_destroy(&guest->lock);
	kvfree(guest);
}
