/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_STUB_H
#define _COKERN_STUB_H

/* The stub's page: its code, then struct stub_data, then a stack for exceptions. */
#define STUB_DATA		0x400
#define STUB_APIC_ID		(STUB_DATA + 0x00)
#define STUB_ANSWER		(STUB_DATA + 0x04)
#define STUB_PAGE_TABLE		(STUB_DATA + 0x08)
#define STUB_ENTRY		(STUB_DATA + 0x10)
#define STUB_ARGUMENT		(STUB_DATA + 0x18)
#define STUB_TO_32		(STUB_DATA + 0x20)
#define STUB_TO_64		(STUB_DATA + 0x28)
#define STUB_GDTR		(STUB_DATA + 0x30)
#define STUB_IDTR		(STUB_DATA + 0x3a)
#define STUB_CR4		(STUB_DATA + 0x44)
#define STUB_MSRS		(STUB_DATA + 0x48)
#define STUB_STACK		0x1000
/* The next pages of the slot identity-map the first 2 MiB, from either root. */
#define STUB_OWN_PML5		0x1000
#define STUB_OWN_PML4		0x2000

/* The last two are those that Linux's 64-bit boot protocol asks for. */
#define STUB_CS32		0x08
#define STUB_CS64		0x10
#define STUB_DS			0x18

#ifndef __ASSEMBLY__

#include <linux/types.h>
#include <asm/processor-flags.h>

#include "../../abi/cokern_ioctl.h"

struct cokern_msr {
	u64 index;
	u64 value;
};

extern const char cokern_stub_start[], cokern_stub_32[], cokern_stub_64[], cokern_stub_on_gp[],
	cokern_stub_on_mc[], cokern_stub_park[], cokern_stub_end[];

/* With MCE clear, a machine check that is broadcast shuts the machine down. */
static inline u32 cokern_start_cr4(const struct cokern_start *start)
{
	return X86_CR4_PAE | X86_CR4_MCE | (start->flags & COKERN_START_LA57 ? X86_CR4_LA57 : 0);
}

int cokern_stub_init(void);
phys_addr_t cokern_stub_page(void);

void cokern_stub_reset_cpu(u32 apic_id);
int cokern_stub_park_cpu(u32 apic_id, const struct cokern_msr *msrs, unsigned int count);
int cokern_stub_start_cpu(u32 apic_id, const struct cokern_start *start);

#endif
#endif
