// SPDX-License-Identifier: GPL-2.0
/*
 * How a guest ends. Wherever Linux would reset the machine or turn it off, the
 * CPU tells the host and halts instead.
 */
#include <linux/kmsg_dump.h>
#include <linux/reboot.h>
#include <asm/asm.h>
#include <asm/cmpxchg.h>
#include <asm/nmi.h>
#include <asm/special_insns.h>

#include "../compat.h"
#include "host.h"
#include "park.h"

static void __noreturn park(void)
{
	local_irq_disable();
	for (;;)
		native_halt();
}

/* x86 calls no restart handler, but every way down dumps the log first. */
static void on_dump(struct kmsg_dumper *dumper, COMPAT_DUMP_DETAIL)
{
	switch (compat_dump_reason()) {
	case KMSG_DUMP_PANIC:
		cokern_host_set_state(COKERN_STATE_PANICKED);
		break;
	case KMSG_DUMP_EMERG:
		cokern_host_set_state(COKERN_STATE_REBOOTED);
		break;
	case KMSG_DUMP_SHUTDOWN:
		cokern_host_set_state(system_state == SYSTEM_RESTART ? COKERN_STATE_REBOOTED :
								       COKERN_STATE_POWERED_OFF);
		break;
	default:
		return;
	}
	park();
}

static struct kmsg_dumper dumper = {
	.dump		= on_dump,
	.max_reason	= KMSG_DUMP_MAX,
};

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!READ_ONCE(cokern_control->halt))
		return NMI_DONE;

	/* VMX root mode would hold back the INIT that follows. Outside it, this faults. */
	if (__read_cr4() & X86_CR4_VMXE)
		asm volatile("1: vmxoff\n2:\n" _ASM_EXTABLE(1b, 2b) ::: "cc", "memory");
	__xadd(&cokern_control->halted_cpus, 1, "lock; ");
	park();
}

/* Never reached, as the dump comes first. With no handler, a power-off is logged as a halt. */
static int on_power_off(struct sys_off_data *data)
{
	park();
}

void __init cokern_park_init(void)
{
	/* These two fail only for a second registration. */
	WARN_ON(kmsg_dump_register(&dumper));
	WARN_ON(register_nmi_handler(NMI_LOCAL, on_nmi, NMI_FLAG_FIRST, "cokern"));
	register_sys_off_handler(SYS_OFF_MODE_POWER_OFF, SYS_OFF_PRIO_DEFAULT, on_power_off, NULL);
}
