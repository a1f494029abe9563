// SPDX-License-Identifier: GPL-2.0
/*
 * Sends a lent CPU through the stub, from whatever it was doing. The stub
 * silences what INIT leaves running, answers, and then parks or enters a
 * guest. Its answer is the proof that the CPU has left the kernel it ran.
 */
#include <linux/delay.h>
#include <linux/io.h>
#include <linux/iopoll.h>
#include <linux/mutex.h>
#include <asm/apicdef.h>
#include <asm/desc_defs.h>
#include <asm/msr-index.h>
#include <asm/mtrr.h>
#include <asm/pgtable_types.h>
#include <asm/processor.h>
#include <asm/segment.h>
#include <asm/trapnr.h>

#include "../common/doorbell.h"
#include "lowmem.h"
#include "stub.h"

/* Ten seconds in all, which is what Linux allows its own CPUs. */
#define SIPI_TRIES	100
#define SIPI_WAIT_US	100000
#define SIPI_POLL_US	50
#define INIT_DELAY_US	10

#define MAX_MSRS	32
#define MAX_MTRRS	16
#define MTRR_COUNT_MASK	0xff
#define INTEL_COUNTERS	8
#define AMD_COUNTERS	6

#define GDT_CODE32	0x00cf9b000000ffffULL
#define GDT_CODE64	0x00af9b000000ffffULL
#define GDT_DATA	0x00cf93000000ffffULL

struct far_pointer {
	u32 address;
	u16 selector;
};

struct stub_data {
	u32 apic_id;
	u32 answer;
	u64 page_table;
	u64 entry;
	u64 argument;
	struct far_pointer to_32;
	struct far_pointer to_64;
	struct desc_ptr gdtr;
	struct desc_ptr idtr;
	u32 cr4;
	struct cokern_msr msrs[MAX_MSRS + 1];	/* ends at index 0 */
	u64 gdt[4];
	gate_desc idt[NUM_EXCEPTION_VECTORS];
};

#define CHECK_OFFSET(field, offset) \
	static_assert(STUB_DATA + offsetof(struct stub_data, field) == (offset))

CHECK_OFFSET(apic_id, STUB_APIC_ID);
CHECK_OFFSET(answer, STUB_ANSWER);
CHECK_OFFSET(page_table, STUB_PAGE_TABLE);
CHECK_OFFSET(entry, STUB_ENTRY);
CHECK_OFFSET(argument, STUB_ARGUMENT);
CHECK_OFFSET(to_32, STUB_TO_32);
CHECK_OFFSET(to_64, STUB_TO_64);
CHECK_OFFSET(gdtr, STUB_GDTR);
CHECK_OFFSET(idtr, STUB_IDTR);
CHECK_OFFSET(cr4, STUB_CR4);
CHECK_OFFSET(msrs, STUB_MSRS);

/* Intel has the most to quieten: six, and its counters. */
static_assert(6 + INTEL_COUNTERS + MAX_MTRRS + 1 <= MAX_MSRS);

static DEFINE_MUTEX(stub_lock);		/* one job at a time */
static phys_addr_t stub_address;
static struct stub_data *stub;
static unsigned int quiet_msr_count;

static void add_quiet_msr(u32 index)
{
	stub->msrs[quiet_msr_count++] = (struct cokern_msr){ .index = index };
}

/*
 * INIT leaves these alone. Counters would interrupt the next kernel, and PEBS,
 * BTS and Processor Trace would go on writing to the last one's memory.
 */
static void list_quiet_msrs(void)
{
	unsigned int i;

	switch (boot_cpu_data.x86_vendor) {
	case X86_VENDOR_INTEL:
		add_quiet_msr(MSR_IA32_RTIT_CTL);
		add_quiet_msr(MSR_CORE_PERF_GLOBAL_CTRL);
		add_quiet_msr(MSR_IA32_PEBS_ENABLE);
		add_quiet_msr(MSR_IA32_DEBUGCTLMSR);
		add_quiet_msr(MSR_IA32_DS_AREA);
		add_quiet_msr(MSR_CORE_PERF_FIXED_CTR_CTRL);
		for (i = 0; i < INTEL_COUNTERS; i++)
			add_quiet_msr(MSR_P6_EVNTSEL0 + i);
		break;
	case X86_VENDOR_AMD:
	case X86_VENDOR_HYGON:
		add_quiet_msr(MSR_AMD64_IBSFETCHCTL);
		add_quiet_msr(MSR_AMD64_IBSOPCTL);
		for (i = 0; i < AMD_COUNTERS; i++)
			add_quiet_msr(MSR_F15H_PERF_CTL + 2 * i);
		break;
	}
}

static u32 address_of(const char *label)
{
	return stub_address + (label - cokern_stub_start);
}

static void set_gate(unsigned int vector, const char *handler)
{
	gate_desc *gate = &stub->idt[vector];

	gate->offset_low = lower_16_bits(address_of(handler));
	gate->offset_middle = upper_16_bits(address_of(handler));
	gate->segment = STUB_CS64;
	gate->bits.type = GATE_INTERRUPT;
	gate->bits.p = 1;
}

static void build_descriptor_tables(void)
{
	unsigned int vector;

	stub->gdt[STUB_CS32 / sizeof(u64)] = GDT_CODE32;
	stub->gdt[STUB_CS64 / sizeof(u64)] = GDT_CODE64;
	stub->gdt[STUB_DS / sizeof(u64)] = GDT_DATA;
	stub->gdtr = (struct desc_ptr){ sizeof(stub->gdt) - 1, virt_to_phys(stub->gdt) };
	stub->to_32 = (struct far_pointer){ address_of(cokern_stub_32), STUB_CS32 };
	stub->to_64 = (struct far_pointer){ address_of(cokern_stub_64), STUB_CS64 };

	for (vector = 0; vector < ARRAY_SIZE(stub->idt); vector++)
		set_gate(vector, cokern_stub_park);
	set_gate(X86_TRAP_GP, cokern_stub_on_gp);
	set_gate(X86_TRAP_MC, cokern_stub_on_mc);
	stub->idtr = (struct desc_ptr){ sizeof(stub->idt) - 1, virt_to_phys(stub->idt) };
}

static void build_page_tables(void)
{
	phys_addr_t pml5 = stub_address + STUB_OWN_PML5, pml4 = stub_address + STUB_OWN_PML4;
	phys_addr_t pdpt = pml4 + PAGE_SIZE, pd = pdpt + PAGE_SIZE;

	*(u64 *)phys_to_virt(pml5) = pml4 | _PAGE_PRESENT | _PAGE_RW;
	*(u64 *)phys_to_virt(pml4) = pdpt | _PAGE_PRESENT | _PAGE_RW;
	*(u64 *)phys_to_virt(pdpt) = pd | _PAGE_PRESENT | _PAGE_RW;
	*(u64 *)phys_to_virt(pd) = _PAGE_PSE | _PAGE_PRESENT | _PAGE_RW;
}

/* The CPU stops at once, unless it is in VMX root mode or has GIF clear. */
void cokern_stub_reset_cpu(u32 apic_id)
{
	cokern_ipi_send(apic_id, APIC_INT_LEVELTRIG | APIC_INT_ASSERT | APIC_DM_INIT);
	cokern_ipi_send(apic_id, APIC_INT_LEVELTRIG | APIC_DM_INIT);
}

static int run_job(u32 apic_id, const struct cokern_start *start, const struct cokern_msr *msrs,
		   unsigned int count)
{
	unsigned int i;
	u32 answer;
	int ret;

	mutex_lock(&stub_lock);
	stub->page_table = start->page_table;
	stub->entry = start->entry;
	stub->argument = start->argument;
	WRITE_ONCE(stub->cr4, cokern_start_cr4(start));
	for (i = 0; i < count; i++)
		stub->msrs[quiet_msr_count + i] = msrs[i];
	stub->msrs[quiet_msr_count + count].index = 0;
	stub->answer = 0;
	/* Pairs with the stub's check of its id: whoever passes it sees the whole job. */
	smp_store_release(&stub->apic_id, apic_id);

	cokern_stub_reset_cpu(apic_id);
	/* A CPU ignores a SIPI that comes before it has reset, or after it has started. */
	for (i = 0, ret = -ETIMEDOUT; ret && i < SIPI_TRIES; i++) {
		usleep_range(INIT_DELAY_US, 2 * INIT_DELAY_US);
		cokern_ipi_send(apic_id, APIC_DM_STARTUP | stub_address >> PAGE_SHIFT);
		ret = read_poll_timeout(READ_ONCE, answer, answer, SIPI_POLL_US, SIPI_WAIT_US,
					false, stub->answer);
	}
	WRITE_ONCE(stub->apic_id, U32_MAX);
	/* If it is only slow, it must not read the next job. */
	if (ret)
		cokern_stub_reset_cpu(apic_id);
	mutex_unlock(&stub_lock);
	return ret;
}

/* On success the CPU has written @msrs and halted, with machine checks handled. */
int cokern_stub_park_cpu(u32 apic_id, const struct cokern_msr *msrs, unsigned int count)
{
	static const struct cokern_start nowhere;

	if (WARN_ON(quiet_msr_count + count > MAX_MSRS))
		return -E2BIG;
	return run_job(apic_id, &nowhere, msrs, count);
}

/*
 * A real INIT keeps the MTRRs, but QEMU's clears them, and Linux then maps all
 * that is not its own RAM uncached. The fixed ones cover only the first MiB.
 */
static unsigned int list_mtrrs(struct cokern_msr *msrs)
{
	unsigned int count, i;

	if (!boot_cpu_has(X86_FEATURE_HYPERVISOR) || !boot_cpu_has(X86_FEATURE_MTRR))
		return 0;
	count = 2 * (native_read_msr(MSR_MTRRcap) & MTRR_COUNT_MASK);
	if (count > MAX_MTRRS)
		return 0;
	for (i = 0; i <= count; i++) {
		msrs[i].index = i < count ? MTRRphysBase_MSR(0) + i : MSR_MTRRdefType;
		msrs[i].value = native_read_msr(msrs[i].index);
	}
	return count + 1;
}

/* Even on failure the CPU may have entered the guest. */
int cokern_stub_start_cpu(u32 apic_id, const struct cokern_start *start)
{
	struct cokern_msr mtrrs[MAX_MTRRS + 1];

	return run_job(apic_id, start, mtrrs, list_mtrrs(mtrrs));
}

/* Its code, descriptor tables and stack. */
phys_addr_t cokern_stub_page(void)
{
	return stub_address;
}

/* There is no uninit: a CPU that the host failed to take back stays parked here. */
int cokern_stub_init(void)
{
	stub_address = cokern_lowmem_take();
	if (!stub_address)
		return -EINTR;
	memcpy(phys_to_virt(stub_address), cokern_stub_start, cokern_stub_end - cokern_stub_start);
	stub = phys_to_virt(stub_address + STUB_DATA);
	stub->apic_id = U32_MAX;
	build_descriptor_tables();
	build_page_tables();
	list_quiet_msrs();
	return 0;
}
