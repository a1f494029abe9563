// SPDX-License-Identifier: GPL-2.0
/*
 * The host's own power transitions. Guests cannot follow it into sleep, and
 * must not outlive it into a kexec.
 */
#include <linux/notifier.h>
#include <linux/reboot.h>
#include <linux/suspend.h>

#include "lowmem.h"
#include "power.h"

static DEFINE_MUTEX(guests_lock);	/* taken before a guest's own */
static LIST_HEAD(guests);
static bool sleeping, going_down;

int cokern_power_add(struct cokern_guest *guest)
{
	int ret = 0;

	mutex_lock(&guests_lock);
	if (sleeping || going_down)
		ret = -EBUSY;
	else
		list_add_tail(&guest->node, &guests);
	mutex_unlock(&guests_lock);
	return ret;
}

void cokern_power_remove(struct cokern_guest *guest)
{
	mutex_lock(&guests_lock);
	list_del(&guest->node);
	mutex_unlock(&guests_lock);
}

static int on_sleep(struct notifier_block *block, unsigned long event, void *unused)
{
	bool prepare = event == PM_SUSPEND_PREPARE || event == PM_HIBERNATION_PREPARE ||
		       event == PM_RESTORE_PREPARE;
	int ret = 0;

	mutex_lock(&guests_lock);
	if (prepare && !list_empty(&guests)) {
		pr_warn("cannot suspend or hibernate while guests run: stop them first\n");
		ret = -EBUSY;
	} else {
		sleeping = prepare;
	}
	mutex_unlock(&guests_lock);
	return notifier_from_errno(ret);
}

static int on_reboot(struct notifier_block *block, unsigned long event, void *unused)
{
	struct cokern_guest *guest;

	mutex_lock(&guests_lock);
	going_down = true;
	list_for_each_entry(guest, &guests, node) {
		mutex_lock(&guest->lock);
		cokern_guest_stop(guest);
		cokern_lines_fault(&guest->lines, COKERN_FAULT_HOST_DOWN);
		mutex_unlock(&guest->lock);
	}
	mutex_unlock(&guests_lock);
	cokern_lowmem_uninit();
	return NOTIFY_DONE;
}

static struct notifier_block sleep_notifier = { .notifier_call = on_sleep };
static struct notifier_block reboot_notifier = { .notifier_call = on_reboot };

int cokern_power_init(void)
{
	int ret;

	ret = register_pm_notifier(&sleep_notifier);
	if (ret)
		return ret;
	ret = register_reboot_notifier(&reboot_notifier);
	if (ret)
		unregister_pm_notifier(&sleep_notifier);
	return ret;
}

void cokern_power_uninit(void)
{
	unregister_reboot_notifier(&reboot_notifier);
	unregister_pm_notifier(&sleep_notifier);
}
