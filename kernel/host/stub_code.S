/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a lent CPU runs after a start-up IPI. This is data to the host: stub.c
 * copies it below 1 MiB. From 32-bit mode on, %ebx holds that copy's address.
 *
 * Parked CPUs share one stack, so no handler returns through it.
 */
#include <linux/linkage.h>
#include <asm/msr-index.h>
#include <asm/processor-flags.h>

#include "stub.h"

#define APIC_BASE_X2APIC	(1 << 10)
#define MSR_X2APIC_ID		0x802

	.section .rodata, "a"

	.code16
SYM_DATA_START(cokern_stub_start)
	cli
	cld
	movw	%cs, %bx
	movw	%bx, %ds
	movzwl	%bx, %ebx
	shll	$4, %ebx
	lgdtl	STUB_GDTR
	movl	$(X86_CR0_PE | X86_CR0_MP | X86_CR0_ET | X86_CR0_NE), %eax
	movl	%eax, %cr0
	ljmpl	*STUB_TO_32

	.code32
SYM_INNER_LABEL(cokern_stub_32, SYM_L_GLOBAL)
	movl	$STUB_DS, %eax
	movl	%eax, %ds
	movl	%eax, %es
	movl	%eax, %ss
	/* Long mode cannot change its levels. The job may change, so this is read once. */
	movl	STUB_CR4(%ebx), %edi
	movl	%edi, %eax
	btrl	$X86_CR4_MCE_BIT, %eax
	movl	%eax, %cr4
	leal	STUB_OWN_PML4(%ebx), %eax
	leal	STUB_OWN_PML5(%ebx), %ecx
	btl	$X86_CR4_LA57_BIT, %edi
	cmovcl	%ecx, %eax
	movl	%eax, %cr3
	movl	$MSR_EFER, %ecx
	movl	$EFER_LME, %eax
	xorl	%edx, %edx
	wrmsr
	movl	%cr0, %eax
	btsl	$X86_CR0_PG_BIT, %eax
	movl	%eax, %cr0
	ljmpl	*STUB_TO_64(%ebx)

	.code64
SYM_INNER_LABEL(cokern_stub_64, SYM_L_GLOBAL)
	movl	%ebx, %ebp
	leaq	STUB_STACK(%rbp), %rsp
	lidt	STUB_IDTR(%rbp)
	/* Machine checks now have a handler. */
	movl	%edi, %eax
	movq	%rax, %cr4

	/* A CPU that wakes late must not take another's job. */
	movl	$MSR_IA32_APICBASE, %ecx
	rdmsr
	testl	$APIC_BASE_X2APIC, %eax
	jz	.Lxapic_id
	movl	$MSR_X2APIC_ID, %ecx
	rdmsr
	jmp	.Lcheck_id
.Lxapic_id:
	movl	$1, %eax
	cpuid
	shrl	$24, %ebx
	movl	%ebx, %eax
.Lcheck_id:
	cmpl	STUB_APIC_ID(%rbp), %eax
	jne	.Lpark

	leaq	STUB_MSRS(%rbp), %rsi
.Lnext_msr:
	movl	(%rsi), %ecx
	jrcxz	.Lanswer
	movl	8(%rsi), %eax
	movl	12(%rsi), %edx
	addq	$16, %rsi
.Lwrite_msr:
	wrmsr
	jmp	.Lnext_msr

	/* The host may reuse the job as soon as it sees the answer. */
.Lanswer:
	movq	STUB_PAGE_TABLE(%rbp), %rax
	movq	STUB_ENTRY(%rbp), %rcx
	movq	STUB_ARGUMENT(%rbp), %rsi
	movl	$1, STUB_ANSWER(%rbp)
	jrcxz	.Lpark
	movq	%rax, %cr3
	jmp	*%rcx

	/* An MSR that this CPU lacks is skipped. */
SYM_INNER_LABEL(cokern_stub_on_gp, SYM_L_GLOBAL)
	leaq	.Lwrite_msr(%rip), %rax
	cmpq	%rax, 8(%rsp)
	jne	.Lpark
	leaq	STUB_STACK(%rbp), %rsp
	jmp	.Lnext_msr

	/* While MCIP stays set, a second machine check would shut the machine down. */
SYM_INNER_LABEL(cokern_stub_on_mc, SYM_L_GLOBAL)
	movl	$MSR_IA32_MCG_STATUS, %ecx
	xorl	%eax, %eax
	xorl	%edx, %edx
	wrmsr

SYM_INNER_LABEL(cokern_stub_park, SYM_L_GLOBAL)
.Lpark:
	leaq	.Lstack(%rip), %rsp
	hlt
	jmp	.Lpark

	/* Fails to assemble if the code runs into the data. */
	.org	cokern_stub_start + STUB_DATA, 0xcc
SYM_DATA_END_LABEL(cokern_stub_start, SYM_L_GLOBAL, cokern_stub_end)

	.set	.Lstack, cokern_stub_start + STUB_STACK
