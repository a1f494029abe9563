/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Every difference between kernel versions. The rest of the code has no
 * version test.
 */
#ifndef _COKERN_COMPAT_H
#define _COKERN_COMPAT_H

#include <linux/eventfd.h>
#include <linux/kmsg_dump.h>
#include <linux/mm.h>
#include <linux/version.h>
#include <linux/virtio_config.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0)
#error "cokern needs Linux 6.1 or later"
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
#define COMPAT_DEVNODE_CONST
#define COMPAT_MSI_HAS_DEVICE_DOMAINS 0
#else
#define COMPAT_DEVNODE_CONST const
#define COMPAT_MSI_HAS_DEVICE_DOMAINS 1
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 8, 0)
#define eventfd_signal(ctx) eventfd_signal(ctx, 1)
#endif

/* find_vqs() took an array for each property before it took an array of structs. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 11, 0)
struct virtqueue_info {
	const char *name;
	vq_callback_t *callback;
	bool ctx;
};

#define COMPAT_VQS_INFO \
	vq_callback_t *callbacks[], const char * const names[], const bool *ctx
#define compat_vq_info(i) ({							\
	unsigned int __i = (i);							\
	(struct virtqueue_info){ names[__i], callbacks[__i], ctx && ctx[__i] };	\
})
#else
#define COMPAT_VQS_INFO struct virtqueue_info vqs_info[]
#define compat_vq_info(i) (vqs_info[i])
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 12, 0)
#define COMPAT_DUMP_DETAIL enum kmsg_dump_reason dump_reason
#define compat_dump_reason() (dump_reason)
#else
#define COMPAT_DUMP_DETAIL struct kmsg_dump_detail *detail
#define compat_dump_reason() (detail->reason)
#endif

/* alloc_contig_range() took a migrate type before it took flags. */
#ifndef ACR_FLAGS_NONE
#define ACR_FLAGS_NONE MIGRATE_MOVABLE
#endif

/* Later, it is the chips that have to wait for an interrupt that say so. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 14, 0)
#define COMPAT_IRQ_MOVES_AT_ONCE IRQ_MOVE_PCNTXT
#else
#define COMPAT_IRQ_MOVES_AT_ONCE 0
#endif

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 16, 0)
#define rdmsrl_safe_on_cpu rdmsrq_safe_on_cpu
#endif

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 17, 0)
#define system_dfl_wq system_unbound_wq
#endif

/* The rest is for the files that have included <linux/virtio_vsock.h>, which is slow to compile. */
#ifndef VIRTIO_VSOCK_SKB_HEADROOM
/* Its packets became socket buffers in 6.3, and then in the stable releases of 6.1. */
#define COMPAT_VSOCK_USES_SKBS 0
#else
#define COMPAT_VSOCK_USES_SKBS 1

static inline bool compat_vsock_allow(void)
{
	return true;
}

static inline void compat_vsock_add_operations(struct vsock_transport *transport)
{
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 4, 0)
	transport->read_skb = virtio_transport_read_skb;
#endif
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 7, 0)
	transport->msgzerocopy_allow = compat_vsock_allow;
#endif
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 8, 0)
	transport->notify_set_rcvlowat = virtio_transport_notify_set_rcvlowat;
#endif
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)
	transport->unsent_bytes = virtio_transport_unsent_bytes;
#endif
}

/* For SIOCOUTQ, a socket counts the bytes that have credit and are not yet sent. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 12, 0)
#define compat_vsock_consume_sent(skb) consume_skb(skb)

static inline void compat_vsock_count_sent(struct virtio_vsock_sock *state, u32 size)
{
}
#else
#define compat_vsock_consume_sent(skb) virtio_transport_consume_skb_sent(skb, true)

static inline void compat_vsock_count_sent(struct virtio_vsock_sock *state, u32 size)
{
	spin_lock_bh(&state->tx_lock);
	state->bytes_unsent -= size;
	spin_unlock_bh(&state->tx_lock);
}
#endif
#endif

#endif
