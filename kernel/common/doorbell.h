/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_DOORBELL_H
#define _COKERN_DOORBELL_H

#include <linux/types.h>
#include <asm/irq_vectors.h>

#include "../../abi/cokern_doorbell.h"

/* The boot CPU is never lent, so a doorbell on it keeps its vector. */
#define COKERN_BELL_CPU 0

/* A seat serves no more lines than this one by one, as any peer can mark them all. */
#define COKERN_BELL_CROWD 16

struct cokern_bell;
typedef void cokern_line_handler(struct cokern_bell *bell, unsigned int line);

/**
 * struct cokern_bell - the receiving end of a doorbell
 * @shared: where the peer finds the target and marks lines
 * @on_line: called for each line that was rung, from the interrupt handler
 * @on_served: NULL, or told how many ticks of the TSC each interrupt's lines took
 * @is_seat: @on_line takes COKERN_LINE_ROSTER for every line
 * @irq: the interrupt, while open
 * @target: as published, but out of the peer's reach
 */
struct cokern_bell {
	struct cokern_doorbell *shared;
	cokern_line_handler *on_line;
	void (*on_served)(u64 ticks);
	bool is_seat;
	int irq;
	u64 target;
};

static inline u32 cokern_target_apic_id(u64 target)
{
	return target >> COKERN_TARGET_APIC_SHIFT;
}

static inline u32 cokern_target_vector(u64 target)
{
	return (u32)target;
}

/* Below are exceptions. From the timer's up are any Linux's own, one of which halts a CPU. */
static inline bool cokern_target_has_vector(u64 target)
{
	u32 vector = cokern_target_vector(target);

	return vector >= FIRST_EXTERNAL_VECTOR && vector < LOCAL_TIMER_VECTOR;
}

int cokern_bell_init(void);
void cokern_bell_uninit(void);

int cokern_bell_open(struct cokern_bell *bell, unsigned int cpu, unsigned long irq_flags,
		     const char *name);
void cokern_bell_close(struct cokern_bell *bell);

bool cokern_bell_mark(struct cokern_doorbell *peer, unsigned int line);
void cokern_bell_send(u64 target);
void cokern_bell_count(u64 *sent, u64 *received);
void cokern_ipi_send(u32 apic_id, u32 command);

#endif
