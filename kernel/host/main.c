// SPDX-License-Identifier: GPL-2.0
/*
 * cokern.ko lends CPUs and RAM to other kernels. This file is its interface;
 * read guest.c next.
 */
#include <linux/capability.h>
#include <linux/cc_platform.h>
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/security.h>
#include <linux/uaccess.h>
#include <asm/apic.h>
#include <asm/tsc.h>

#include "cpu.h"
#include "guest.h"
#include "linkfile.h"
#include "lowmem.h"
#include "power.h"
#include "share.h"
#include "stub.h"

#if !IS_ENABLED(CONFIG_CONTIG_ALLOC) || !IS_ENABLED(CONFIG_HOTPLUG_CPU) || \
	!IS_ENABLED(CONFIG_EVENTFD)
#error "a cokern host needs CONFIG_CONTIG_ALLOC, CONFIG_HOTPLUG_CPU and CONFIG_EVENTFD"
#endif

union ioctl_data {
	struct cokern_info info;
	struct cokern_lend_cpu cpu;
	struct cokern_range range;
	struct cokern_lend_function function;
	struct cokern_binding binding;
	struct cokern_start start;
	struct cokern_attach attach;
	struct cokern_named named;
	struct cokern_guard_report report;
	u64 size;
};

static int get_info(struct cokern_info *info)
{
	info->version = COKERN_IOCTL_VERSION;
	info->flags = x2apic_mode ? COKERN_INFO_X2APIC : 0;
	info->tsc_khz = tsc_khz;
	info->spare_apic_id = cokern_cpu_spare_apic_id();
	return 0;
}

static int open_ram(struct cokern_guest *guest)
{
	int fd = get_unused_fd_flags(O_CLOEXEC);

	if (fd >= 0)
		fd_install(fd, get_file(guest->ram->file));
	return fd;
}

static int dispatch_set_up(struct cokern_guest *guest, unsigned int cmd, union ioctl_data *data)
{
	if (guest->phase != COKERN_NEW)
		return -EALREADY;

	switch (cmd) {
	case COKERN_GUARD:
		return cokern_guest_add_guard(guest);
	case COKERN_LEND_CPU:
		return cokern_guest_lend_cpu(guest, &data->cpu);
	case COKERN_LEND_RAM:
		return cokern_ram_lend(guest->ram, data->range.start, data->range.size);
	case COKERN_LEND_LOW_SLOT:
		return cokern_guest_lend_low_slot(guest, &data->range);
	case COKERN_LEND_FUNCTION:
		return cokern_functions_add(&guest->functions, guest->guard, &data->function);
	case COKERN_BIND_KICK:
		return cokern_lines_bind_kick(&guest->lines, &data->binding);
	case COKERN_BIND_CALL:
		return cokern_lines_bind_call(&guest->lines, &data->binding);
	case COKERN_START:
		return cokern_guest_start(guest, &data->start);
	default:
		return -ENOTTY;
	}
}

static int dispatch(struct cokern_guest *guest, unsigned int cmd, union ioctl_data *data)
{
	switch (cmd) {
	case COKERN_GET_INFO:
		return get_info(&data->info);
	case COKERN_OPEN_RAM:
		return open_ram(guest);
	case COKERN_BOOTED:
		return cokern_guest_booted(guest);
	case COKERN_GET_FAULT:
		return READ_ONCE(guest->lines.fault);
	case COKERN_GET_GUARD:
		if (!guest->guard)
			return -ENODATA;
		cokern_guard_report(guest->guard, &data->report);
		return 0;
	case COKERN_STOP:
		return cokern_guest_stop(guest);
	case COKERN_RECLAIM_CPUS:
		return cokern_guest_reclaim_cpus(guest);
	case COKERN_ATTACH:
		if (guest->phase > COKERN_RUNNING)
			return -EALREADY;
		return cokern_attachments_add(&guest->attachments, &data->attach);
	case COKERN_CREATE_REGION:
		return cokern_share_create_region(data->named.name, data->named.size);
	case COKERN_REMOVE_REGION:
		return cokern_share_remove_region(data->named.name);
	case COKERN_OPEN_LINK:
		return cokern_linkfile_open(data->size);
	default:
		return dispatch_set_up(guest, cmd, data);
	}
}

static long control_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct cokern_guest *guest = file->private_data;
	void __user *user = (void __user *)arg;
	size_t size = _IOC_SIZE(cmd);
	union ioctl_data data;
	int ret;

	/* An initializer would clear only the first member. */
	memset(&data, 0, sizeof(data));
	if (_IOC_TYPE(cmd) != COKERN_IOCTL_TYPE || size > sizeof(data))
		return -ENOTTY;
	if (_IOC_DIR(cmd) & _IOC_WRITE && copy_from_user(&data, user, size))
		return -EFAULT;

	if (mutex_lock_interruptible(&guest->lock))
		return -ERESTARTSYS;
	ret = dispatch(guest, cmd, &data);
	mutex_unlock(&guest->lock);

	if (!ret && _IOC_DIR(cmd) & _IOC_READ && copy_to_user(user, &data, size))
		return -EFAULT;
	return ret;
}

static int control_open(struct inode *inode, struct file *file)
{
	struct cokern_guest *guest;
	int ret;

	/* A guest can write anywhere, so starting one is as powerful as an unsigned kexec. */
	if (!capable(CAP_SYS_ADMIN) || !capable(CAP_SYS_BOOT))
		return -EPERM;
	ret = security_locked_down(LOCKDOWN_KEXEC);
	if (ret)
		return ret;

	guest = cokern_guest_create();
	if (IS_ERR(guest))
		return PTR_ERR(guest);
	ret = cokern_power_add(guest);
	if (ret) {
		cokern_guest_destroy(guest);
		return ret;
	}
	file->private_data = guest;
	return nonseekable_open(inode, file);
}

static int control_release(struct inode *inode, struct file *file)
{
	struct cokern_guest *guest = file->private_data;

	mutex_lock(&guest->lock);
	cokern_guest_reclaim(guest);
	mutex_unlock(&guest->lock);
	/* Only now: a suspend would keep the CPUs from coming back. */
	cokern_power_remove(guest);
	cokern_guest_destroy(guest);
	return 0;
}

static const struct file_operations control_fops = {
	.owner		= THIS_MODULE,
	.open		= control_open,
	.release	= control_release,
	.unlocked_ioctl	= control_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};

static struct miscdevice control_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= COKERN_DEVICE_NAME,
	.fops	= &control_fops,
	.mode	= 0600,
};

static int __init check_machine(void)
{
	/* The two kernels would disagree on which pages are encrypted. */
	if (cc_platform_has(CC_ATTR_MEM_ENCRYPT)) {
		pr_err("memory encryption is on: boot with mem_encrypt=off\n");
		return -EOPNOTSUPP;
	}
	if (!boot_cpu_has(X86_FEATURE_APIC) || boot_cpu_has(X86_FEATURE_XENPV) || !tsc_khz ||
	    !cpu_online(COKERN_BELL_CPU)) {
		pr_err("needs a local APIC, a calibrated TSC and CPU 0 online\n");
		return -ENODEV;
	}
	return 0;
}

static int __init cokern_init(void)
{
	int ret;

	ret = check_machine();
	if (ret)
		return ret;
	ret = cokern_lowmem_init();
	if (ret)
		return ret;
	ret = cokern_stub_init();
	if (ret)
		goto err_lowmem;
	ret = cokern_cpu_init();
	if (ret)
		goto err_lowmem;
	ret = cokern_bell_init();
	if (ret)
		goto err_cpu;
	ret = cokern_power_init();
	if (ret)
		goto err_bell;
	ret = cokern_region_init();
	if (ret)
		goto err_power;
	ret = misc_register(&control_device);
	if (ret)
		goto err_region;
	return 0;

err_region:
	cokern_region_uninit();
err_power:
	cokern_power_uninit();
err_bell:
	cokern_bell_uninit();
err_cpu:
	cokern_cpu_uninit();
err_lowmem:
	cokern_lowmem_uninit();
	return ret;
}

static void __exit cokern_exit(void)
{
	misc_deregister(&control_device);
	cokern_ram_uninit();
	cokern_region_uninit();
	cokern_power_uninit();
	cokern_bell_uninit();
	cokern_cpu_uninit();
	cokern_lowmem_uninit();
}

module_init(cokern_init);
module_exit(cokern_exit);
MODULE_DESCRIPTION("Lends CPUs and RAM to other kernels");
MODULE_LICENSE("GPL");
