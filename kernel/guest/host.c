// SPDX-License-Identifier: GPL-2.0
/*
 * The guest's end of the control area: doorbell lines and the mailbox.
 */
#include <linux/interrupt.h>
#include <linux/mutex.h>
#include <linux/virtio_ring.h>
#include <linux/wait.h>

#include "attach.h"
#include "bells.h"
#include "host.h"
#include "pci.h"
#include "usage.h"

struct cokern_control *cokern_control __ro_after_init;

/* A copy, so that a stray write to the control area cannot aim our IPIs elsewhere. */
static u64 host_target __ro_after_init;
static struct virtqueue *routes[COKERN_MAX_LINES];

static DEFINE_MUTEX(mailbox_lock);
static DECLARE_WAIT_QUEUE_HEAD(mailbox_wait);

/* Any context; from an NMI only where the code it interrupted never resumes. */
void cokern_host_ring(unsigned int line)
{
	preempt_disable();
	/* If the area is overwritten, the bit may be garbage, and the host must come and see. */
	if (cokern_bell_mark(&cokern_control->to_host, line) ||
	    READ_ONCE(cokern_control->magic) != COKERN_CONTROL_MAGIC)
		cokern_bell_send(host_target);
	preempt_enable();
}

/* Rings even if the line is marked: its marker may be a CPU that a panic has stopped. */
void cokern_host_set_state(enum cokern_state state)
{
	WRITE_ONCE(cokern_control->state, state);
	cokern_bell_mark(&cokern_control->to_host, COKERN_LINE_CONTROL);
	cokern_bell_send(host_target);
}

/* Sleeps until it is done. The host either does it or stops this kernel. */
void cokern_host_request(const struct cokern_request *request)
{
	struct cokern_mailbox *mailbox = &cokern_control->mailbox;
	u32 number;

	mutex_lock(&mailbox_lock);
	number = READ_ONCE(mailbox->asked) + 1;
	mailbox->request = *request;
	/* Pairs with the host's read of the number, after which it copies the request. */
	virt_store_release(&mailbox->asked, number);
	cokern_host_ring(COKERN_LINE_CONTROL);
	/* Pairs with the host's write of the answer, which it makes last. */
	wait_event(mailbox_wait, virt_load_acquire(&mailbox->answered) == number);
	mutex_unlock(&mailbox_lock);
}

static void on_control_line(void)
{
	wake_up(&mailbox_wait);
	cokern_usage_on_ring();
}

static void on_line(struct cokern_bell *bell, unsigned int line)
{
	/* Pairs with cokern_host_route(). */
	struct virtqueue *vq = smp_load_acquire(&routes[line]);

	if (vq)
		vring_interrupt(bell->irq, vq);
	else if (line == COKERN_LINE_CONTROL)
		on_control_line();
	else if (line == COKERN_LINE_SHARES)
		cokern_attach_on_ring();
	else
		cokern_msi_on_ring(line);
}

/* After routing a line to NULL, synchronize the bells before freeing its queue. */
void cokern_host_route(unsigned int line, struct virtqueue *vq)
{
	/* Pairs with on_line(), which then sees the whole queue. */
	smp_store_release(&routes[line], vq);
}

/* Nothing rings us before we report that we run, so no line can be marked yet. */
int __init cokern_host_connect(struct cokern_control *control)
{
	cokern_control = control;
	host_target = READ_ONCE(control->to_host.target);
	return cokern_bells_init(control, on_line);
}
