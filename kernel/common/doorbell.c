// SPDX-License-Identifier: GPL-2.0
/*
 * Doorbells: IPIs between kernels. The receiver takes an ordinary device
 * vector and publishes it; the sender writes that vector to its own ICR.
 */
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/irqdomain.h>
#include <linux/percpu.h>
#include <linux/smp.h>
#include <asm/apic.h>
#include <asm/hw_irq.h>
#include <asm/irqdomain.h>
#include <asm/sync_bitops.h>
#include <asm/tsc.h>

#include "../../abi/cokern_share.h"
#include "doorbell.h"

static struct irq_domain *bell_domain;
static DEFINE_PER_CPU(u64, bells_sent);
static DEFINE_PER_CPU(u64, bells_received);

static void bell_publish(struct irq_data *data)
{
	struct cokern_bell *bell = irq_data_get_irq_chip_data(data);
	/* irq_cfg's own APIC id can be a logical one, which only this kernel can address. */
	u64 apic_id = cpu_physical_id(cpumask_first(irq_data_get_effective_affinity_mask(data)));

	bell->target = apic_id << COKERN_TARGET_APIC_SHIFT | irqd_cfg(data)->vector;
	WRITE_ONCE(bell->shared->target, bell->target);
}

/*
 * A move loses no ring. The old vector stays wired to the handler until the
 * new one has fired, and a sender marks its line before it reads the target.
 * So if it read the old one and is late, the handler run that retired the old
 * vector has already seen its line.
 */
static int bell_set_affinity(struct irq_data *data, const struct cpumask *mask, bool force)
{
	int ret = irq_chip_set_affinity_parent(data, mask, force);

	if (ret >= 0)
		bell_publish(data);
	return ret;
}

/* An IPI has no mask, but the core calls these without checking when it moves one. */
static void bell_no_mask(struct irq_data *data)
{
}

static struct irq_chip bell_chip = {
	.name			= "cokern",
	.irq_ack		= irq_chip_ack_parent,
	.irq_mask		= bell_no_mask,
	.irq_unmask		= bell_no_mask,
	.irq_set_affinity	= bell_set_affinity,
	.irq_retrigger		= irq_chip_retrigger_hierarchy,
	.flags			= IRQCHIP_SKIP_SET_WAKE,
};

static int bell_domain_alloc(struct irq_domain *domain, unsigned int irq, unsigned int count,
			     void *bell)
{
	struct irq_alloc_info info = { .mask = irq_get_affinity_mask(irq) };
	int ret;

	ret = irq_domain_alloc_irqs_parent(domain, irq, count, &info);
	if (ret)
		return ret;
	irq_domain_set_info(domain, irq, irq, &bell_chip, bell, handle_edge_irq, NULL, "edge");
	return 0;
}

static const struct irq_domain_ops bell_domain_ops = {
	.alloc	= bell_domain_alloc,
	.free	= irq_domain_free_irqs_common,
};

static void serve_lines(struct cokern_bell *bell)
{
	unsigned int most = bell->is_seat ? COKERN_BELL_CROWD : COKERN_MAX_LINES;
	u64 *pending = bell->shared->pending;
	unsigned int word, count = 0;

	for (word = 0; word < ARRAY_SIZE(bell->shared->pending); word++) {
		u64 lines;

		if (!READ_ONCE(pending[word]))
			continue;
		for (lines = xchg(&pending[word], 0); lines && ++count <= most; lines &= lines - 1)
			bell->on_line(bell, word * BITS_PER_TYPE(lines) + __ffs64(lines));
	}
	if (count > most)
		bell->on_line(bell, COKERN_LINE_ROSTER);
}

static irqreturn_t bell_interrupt(int irq, void *data)
{
	struct cokern_bell *bell = data;
	void (*on_served)(u64 ticks) = READ_ONCE(bell->on_served);
	u64 start = on_served ? rdtsc() : 0;

	this_cpu_inc(bells_received);
	serve_lines(bell);
	if (on_served)
		on_served(rdtsc() - start);
	/* An earlier run may have taken this ring's line, so finding none is not spurious. */
	return IRQ_HANDLED;
}

/* The caller has set @bell->shared and @bell->on_line, and keeps @name until the close. */
int cokern_bell_open(struct cokern_bell *bell, unsigned int cpu, unsigned long irq_flags,
		     const char *name)
{
	struct irq_affinity_desc *affinity;
	int irq, ret;

	affinity = kzalloc(sizeof(*affinity), GFP_KERNEL);
	if (!affinity)
		return -ENOMEM;
	cpumask_set_cpu(cpu, &affinity->mask);
	irq = __irq_domain_alloc_irqs(bell_domain, -1, 1, NUMA_NO_NODE, bell, false, affinity);
	kfree(affinity);
	if (irq < 0)
		return irq;

	ret = request_irq(irq, bell_interrupt, irq_flags, name, bell);
	if (ret) {
		irq_dispose_mapping(irq);
		return ret;
	}
	bell->irq = irq;
	bell_publish(irq_get_irq_data(irq));
	return 0;
}

/* The peer must no longer be able to ring: the vector goes back to the pool. */
void cokern_bell_close(struct cokern_bell *bell)
{
	free_irq(bell->irq, bell);
	irq_dispose_mapping(bell->irq);
	bell->irq = 0;
}

/*
 * Returns whether the caller has to send the IPI. Whoever marks the line next
 * counts on that, so the caller must not be preempted until it has. This is a
 * full barrier, and stays one on a kernel that has a single CPU.
 */
bool cokern_bell_mark(struct cokern_doorbell *peer, unsigned int line)
{
	return !sync_test_and_set_bit(line, (unsigned long *)peer->pending);
}

void cokern_bell_send(u64 target)
{
	cokern_ipi_send(cokern_target_apic_id(target),
			APIC_DM_FIXED | cokern_target_vector(target));
	this_cpu_inc(bells_sent);
}

/* Adds this kernel's IPIs to and from other kernels. */
void cokern_bell_count(u64 *sent, u64 *received)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		*sent += READ_ONCE(per_cpu(bells_sent, cpu));
		*received += READ_ONCE(per_cpu(bells_received, cpu));
	}
}

/* Any context but NMI, which could split another sender's two xAPIC writes. */
void cokern_ipi_send(u32 apic_id, u32 command)
{
	unsigned long flags;

	local_irq_save(flags);
	if (x2apic_mode) {
		/* A write to the x2APIC's ICR can pass earlier stores. */
		weak_wrmsr_fence();
	} else {
		while (apic->read(APIC_ICR) & APIC_ICR_BUSY)
			cpu_relax();
	}
	apic->icr_write(APIC_DEST_PHYSICAL | command, apic_id);
	local_irq_restore(flags);
}

int cokern_bell_init(void)
{
	struct fwnode_handle *node = irq_domain_alloc_named_fwnode(KBUILD_MODNAME);

	if (!node)
		return -ENOMEM;
	bell_domain = irq_domain_create_hierarchy(x86_vector_domain, 0, 0, node,
						  &bell_domain_ops, NULL);
	if (!bell_domain) {
		irq_domain_free_fwnode(node);
		return -ENOMEM;
	}
	return 0;
}

void cokern_bell_uninit(void)
{
	struct fwnode_handle *node = bell_domain->fwnode;

	irq_domain_remove(bell_domain);
	irq_domain_free_fwnode(node);
}
