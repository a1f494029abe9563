// SPDX-License-Identifier: GPL-2.0
/*
 * Tells AMD's SVM what to intercept, and how the guest starts.
 *
 * Interrupts, HLT, paging and CPUID are the guest's own. So is all that VMLOAD
 * would switch (FS, GS, TR, LDTR, the system call MSRs), as the guard uses none.
 */
#include <asm/msr-index.h>
#include <asm/processor-flags.h>
#include <asm/trapnr.h>

#include "../kernel/host/stub.h"
#include "policy.h"
#include "svm.h"

#define MSRS_IN_RANGE	0x2000
#define GUEST_ASID	1

#define SEGMENT_CODE	0x09b
#define SEGMENT_DATA	0x093
#define SEGMENT_CODE64	0xa9b
#define SEGMENT_DATA32	0xc93

#define DR6_AT_RESET	0xffff0ff0
#define DR7_AT_RESET	0x400
#define PAT_AT_RESET	0x0007040600070406ULL

static const u8 intercepts[] = {
	INTERCEPT_IOIO_PROT,
	INTERCEPT_MSR_PROT,
	INTERCEPT_SHUTDOWN,
	INTERCEPT_INIT,
	/* The guest cannot end one. */
	INTERCEPT_EXCEPTION_OFFSET + X86_TRAP_MC,
	/* An old-style x87 error raises the host's IRQ 13. */
	INTERCEPT_FERR_FREEZE,
	/* They reach memory, or hold INIT back. */
	INTERCEPT_VMRUN,
	INTERCEPT_VMLOAD,
	INTERCEPT_VMSAVE,
	INTERCEPT_STGI,
	INTERCEPT_CLGI,
	INTERCEPT_SKINIT,
	INTERCEPT_INVLPGA,
	/* They act on caches that others share, and INVD loses what those have written. */
	INTERCEPT_INVD,
	INTERCEPT_WBINVD,
	/* The delivery of either can raise it again for ever, and the CPU then takes no INIT. */
	INTERCEPT_EXCEPTION_OFFSET + X86_TRAP_DB,
	INTERCEPT_EXCEPTION_OFFSET + X86_TRAP_AC,
};

/* Each MSR has a bit to intercept reads, then one for writes. One with none always exits. */
static void fill_msr_map(u8 *map)
{
	static const u32 ranges[] = { 0, 0xc0000000, 0xc0010000 };
	unsigned int index;

	for (index = 0; index < ARRAY_SIZE(ranges) * MSRS_IN_RANGE; index++) {
		u32 msr = ranges[index / MSRS_IN_RANGE] + index % MSRS_IN_RANGE;
		bool reads = guard_judge_msr_read(msr) != GUARD_PASS;
		bool writes = guard_judge_msr_write(msr, 0, 0) != GUARD_PASS;

		map[index / 4] |= (writes << 1 | reads) << index % 4 * 2;
	}
}

void guard_vendor_init(struct guard_cpu *cpu)
{
	struct guard_svm *svm = guard_svm_of(cpu);
	struct vmcb_control_area *control = &svm->vmcb.control;
	unsigned int index;

	guard_write_msr(MSR_EFER, guard_read_msr(MSR_EFER) | EFER_SVME);
	guard_write_msr(MSR_VM_HSAVE_PA, guard_svm_physical(cpu, host_state));

	for (index = 0; index < ARRAY_SIZE(intercepts); index++)
		control->intercepts[intercepts[index] / 32] |= 1U << intercepts[index] % 32;
	for (index = 0; index < sizeof(svm->port_map); index++)
		svm->port_map[index] = 0xff;
	fill_msr_map(svm->msr_map);
	control->iopm_base_pa = guard_svm_physical(cpu, port_map);
	control->msrpm_base_pa = guard_svm_physical(cpu, msr_map);

	control->asid = GUEST_ASID;
	control->nested_ctl = SVM_NESTED_CTL_NP_ENABLE;
	control->nested_cr3 = guard_state->tables;
}

static void set_segments(struct vmcb_save_area *save, struct vmcb_seg code, struct vmcb_seg data)
{
	save->cs = code;
	save->ds = data;
	save->es = data;
	save->ss = data;
}

void guard_svm_set_start(struct guard_cpu *cpu)
{
	struct vmcb_save_area *save = &guard_svm_of(cpu)->vmcb.save;
	u8 page = cpu->start;

	save->rflags = X86_EFLAGS_FIXED;
	save->dr6 = DR6_AT_RESET;
	save->dr7 = DR7_AT_RESET;
	save->g_pat = PAT_AT_RESET;
	save->cr0 = X86_CR0_ET;
	save->efer = EFER_SVME;

	if (cpu->start & GUARD_START_UP) {
		set_segments(save,
			     (struct vmcb_seg){ page << 8, SEGMENT_CODE, U16_MAX, page << 12 },
			     (struct vmcb_seg){ 0, SEGMENT_DATA, U16_MAX });
		return;
	}
	set_segments(save, (struct vmcb_seg){ STUB_CS64, SEGMENT_CODE64, U32_MAX },
		     (struct vmcb_seg){ STUB_DS, SEGMENT_DATA32, U32_MAX });
	save->cr0 |= X86_CR0_PE | X86_CR0_MP | X86_CR0_NE | X86_CR0_PG;
	save->cr3 = guard_state->start.page_table;
	save->cr4 = cokern_start_cr4(&guard_state->start);
	save->efer |= EFER_LME | EFER_LMA;
	cpu->instruction = guard_state->start.entry;
	cpu->registers[GUARD_RSI] = guard_state->start.argument;
}
