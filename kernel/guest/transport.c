// SPDX-License-Identifier: GPL-2.0
/*
 * A virtio transport that needs no trap. Reads come straight from the control
 * area, rare writes go through the mailbox, and a kick is a doorbell.
 */
#include <linux/interrupt.h>
#include <linux/slab.h>
#include <linux/virtio.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>

#include "../compat.h"
#include "bells.h"
#include "host.h"
#include "transport.h"

struct transport {
	struct virtio_device vdev;
	const struct cokern_device *shared;
	unsigned int index;
	unsigned int first_line;
	unsigned int queue_count;
	u8 status;
	/* For each queue, the CPUs that use it, if it has its own. */
	struct cpumask *queue_cpus[];
};

static struct transport *to_transport(struct virtio_device *vdev)
{
	return container_of(vdev, struct transport, vdev);
}

static unsigned int queue_line(struct virtqueue *vq)
{
	return to_transport(vq->vdev)->first_line + vq->index;
}

static void transport_get(struct virtio_device *vdev, unsigned int offset, void *buffer,
			  unsigned int size)
{
	if (WARN_ON(offset > COKERN_CONFIG_SIZE || size > COKERN_CONFIG_SIZE - offset))
		return;
	memcpy(buffer, to_transport(vdev)->shared->config + offset, size);
}

static void transport_set(struct virtio_device *vdev, unsigned int offset, const void *buffer,
			  unsigned int size)
{
	dev_warn(&vdev->dev, "the configuration space is read-only\n");
}

static u8 transport_get_status(struct virtio_device *vdev)
{
	return to_transport(vdev)->status;
}

static void transport_set_status(struct virtio_device *vdev, u8 status)
{
	struct transport *transport = to_transport(vdev);

	cokern_host_request(&(struct cokern_request){
		.op		= COKERN_OP_SET_STATUS,
		.device		= transport->index,
		.status		= status,
		.features	= vdev->features,
	});
	transport->status = status;
}

static void transport_synchronize(struct virtio_device *vdev)
{
	cokern_bells_synchronize();
}

static void transport_reset(struct virtio_device *vdev)
{
	/* A device starts out reset, and the core resets each as it is added. */
	if (!to_transport(vdev)->status)
		return;
	transport_set_status(vdev, 0);
	cokern_bells_synchronize();
}

static u64 transport_get_features(struct virtio_device *vdev)
{
	return to_transport(vdev)->shared->features;
}

static int transport_finalize_features(struct virtio_device *vdev)
{
	vring_transport_features(vdev);
	return 0;
}

static bool transport_notify(struct virtqueue *vq)
{
	cokern_host_ring(queue_line(vq));
	return true;
}

static void transport_del_vqs(struct virtio_device *vdev)
{
	struct transport *transport = to_transport(vdev);
	struct virtqueue *vq, *next;
	unsigned int index;

	list_for_each_entry(vq, &vdev->vqs, list)
		cokern_host_route(queue_line(vq), NULL);
	cokern_bells_synchronize();
	list_for_each_entry_safe(vq, next, &vdev->vqs, list)
		vring_del_virtqueue(vq);
	for (index = 0; index < transport->queue_count; index++) {
		kfree(transport->queue_cpus[index]);
		transport->queue_cpus[index] = NULL;
	}
}

/* Makes queue @index the @part-th of @parts that share the CPUs out. A lone one has no CPUs. */
static int place_queue(struct transport *transport, unsigned int index, int part, int parts)
{
	struct cpumask *cpus = NULL;

	if (parts > 1 && part >= 0 && part < parts) {
		cpus = kzalloc(cpumask_size(), GFP_KERNEL);
		if (!cpus)
			return -ENOMEM;
		cokern_bells_share_cpus(cpus, part, parts);
	}
	transport->queue_cpus[index] = cpus;
	return cokern_bells_aim(transport->first_line + index, cpus);
}

static struct virtqueue *create_vq(struct transport *transport, unsigned int index,
				   const struct virtqueue_info *info, int part, int parts)
{
	struct virtqueue *vq;
	int ret;

	if (index >= transport->queue_count)
		return ERR_PTR(-ENOENT);
	ret = place_queue(transport, index, part, parts);
	if (ret)
		return ERR_PTR(ret);
	vq = vring_create_virtqueue(index, transport->shared->queue_size, SMP_CACHE_BYTES,
				    &transport->vdev, true, true, info->ctx, transport_notify,
				    info->callback, info->name);
	if (!vq)
		return ERR_PTR(-ENOMEM);
	vq->num_max = transport->shared->queue_size;

	cokern_host_route(queue_line(vq), vq);
	cokern_host_request(&(struct cokern_request){
		.op		= COKERN_OP_SET_QUEUE,
		.device		= transport->index,
		.queue		= index,
		.size		= virtqueue_get_vring_size(vq),
		.descriptors	= virtqueue_get_desc_addr(vq),
		.available	= virtqueue_get_avail_addr(vq),
		.used		= virtqueue_get_used_addr(vq),
	});
	return vq;
}

static int transport_find_vqs(struct virtio_device *vdev, unsigned int count,
			      struct virtqueue *vqs[], COMPAT_VQS_INFO,
			      struct irq_affinity *affinity)
{
	unsigned int i, index = 0;
	int part = 0, parts = 0;

	/* As on PCI, the queues that interrupt are spread, but for some at either end. */
	if (affinity) {
		for (i = 0; i < count; i++)
			parts += compat_vq_info(i).name && compat_vq_info(i).callback;
		parts -= affinity->pre_vectors + affinity->post_vectors;
		part -= affinity->pre_vectors;
	}

	for (i = 0; i < count; i++) {
		struct virtqueue_info info = compat_vq_info(i);

		vqs[i] = NULL;
		if (!info.name)
			continue;
		vqs[i] = create_vq(to_transport(vdev), index++, &info, info.callback ? part++ : -1,
				   parts);
		if (IS_ERR(vqs[i])) {
			transport_del_vqs(vdev);
			return PTR_ERR(vqs[i]);
		}
	}
	return 0;
}

/* blk-mq sends each CPU's requests to the queue that names it here. */
static const struct cpumask *transport_get_vq_affinity(struct virtio_device *vdev, int index)
{
	struct transport *transport = to_transport(vdev);

	return index < transport->queue_count ? transport->queue_cpus[index] : NULL;
}

static const char *transport_bus_name(struct virtio_device *vdev)
{
	return dev_name(vdev->dev.parent);
}

static const struct virtio_config_ops transport_ops = {
	.get			= transport_get,
	.set			= transport_set,
	.get_status		= transport_get_status,
	.set_status		= transport_set_status,
	.reset			= transport_reset,
	.find_vqs		= transport_find_vqs,
	.del_vqs		= transport_del_vqs,
	.synchronize_cbs	= transport_synchronize,
	.get_features		= transport_get_features,
	.finalize_features	= transport_finalize_features,
	.bus_name		= transport_bus_name,
	.get_vq_affinity	= transport_get_vq_affinity,
};

static void transport_release(struct device *dev)
{
	kfree(to_transport(dev_to_virtio(dev)));
}

int __init cokern_transport_add(struct device *parent, unsigned int index)
{
	const struct cokern_device *shared = &cokern_control->devices[index];
	unsigned int first_line = READ_ONCE(shared->first_line);
	unsigned int queue_count = READ_ONCE(shared->queue_count);
	struct transport *transport;
	int ret;

	if (first_line < COKERN_LINE_FIRST_QUEUE || first_line > COKERN_MAX_LINES ||
	    queue_count > COKERN_MAX_LINES - first_line)
		return -EINVAL;

	transport = kzalloc(struct_size(transport, queue_cpus, queue_count), GFP_KERNEL);
	if (!transport)
		return -ENOMEM;
	transport->shared = shared;
	transport->index = index;
	transport->first_line = first_line;
	transport->queue_count = queue_count;
	transport->vdev.id.device = shared->type;
	transport->vdev.id.vendor = COKERN_CONTROL_MAGIC;
	transport->vdev.config = &transport_ops;
	transport->vdev.dev.parent = parent;
	transport->vdev.dev.release = transport_release;

	ret = register_virtio_device(&transport->vdev);
	if (ret)
		put_device(&transport->vdev.dev);
	return ret;
}
