// SPDX-License-Identifier: GPL-2.0
/*
 * cokern_guest.ko makes a stock kernel a good guest. It has no exit: without
 * it, a reboot would reset the whole machine.
 */
#include <linux/acpi.h>
#include <linux/console.h>
#include <linux/cpu.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <asm/apic.h>

#include "../common/region.h"
#include "attach.h"
#include "clock.h"
#include "host.h"
#include "park.h"
#include "pci.h"
#include "transport.h"

static_assert(sizeof(struct cokern_control) <= COKERN_CONTROL_SIZE);

/* The host reads the log from our RAM, so printk() only rings and never waits. */
static void log_write(struct console *console, const char *text, unsigned int size)
{
	if (!in_nmi())
		cokern_host_ring(COKERN_LINE_LOG);
}

static struct console log_console = {
	.name	= "cokern",
	.write	= log_write,
	.flags	= CON_ENABLED,
	.index	= -1,
};

/* With noapic, Linux listens here for the 8259, which is the host's. */
static void mask_lvt0(void *unused)
{
	apic->write(APIC_LVT0, APIC_DM_EXTINT | APIC_LVT_MASKED);
}

/* Our trampoline's memory is about to go to the next guest. */
static void __init start_no_more_cpus(void)
{
	unsigned int cpu;

	cpu_hotplug_disable();
	/* Turning SMT on starts every CPU that is present, whether or not hotplug is disabled. */
	for_each_cpu_andnot(cpu, cpu_present_mask, cpu_online_mask)
		set_cpu_present(cpu, false);
}

static struct cokern_control *__init map_control(struct platform_device *pdev)
{
	struct resource *area = platform_get_resource(pdev, IORESOURCE_MEM, 0);
	struct cokern_control *control;

	if (!area || resource_size(area) < COKERN_CONTROL_SIZE)
		return ERR_PTR(-EINVAL);
	control = devm_memremap(&pdev->dev, area->start, COKERN_CONTROL_SIZE, MEMREMAP_WB);
	if (IS_ERR(control))
		return control;
	if (control->magic != COKERN_CONTROL_MAGIC || control->version != COKERN_CONTROL_VERSION ||
	    control->device_count > COKERN_MAX_DEVICES) {
		dev_err(&pdev->dev, "the host speaks ABI version %u, and this module %u\n",
			control->version, COKERN_CONTROL_VERSION);
		return ERR_PTR(-EPROTO);
	}
	return control;
}

static int __init guest_probe(struct platform_device *pdev)
{
	struct cokern_control *control;
	unsigned int index;
	int ret;

	if (cokern_control)
		return -EEXIST;
	control = map_control(pdev);
	if (IS_ERR(control))
		return PTR_ERR(control);
	ret = cokern_region_init();
	if (ret)
		return ret;
	ret = cokern_host_connect(control);
	if (ret) {
		cokern_region_uninit();
		return ret;
	}

	/* Nothing below is undone, so nothing below may fail the probe. */
	cokern_park_init();
	on_each_cpu(mask_lvt0, NULL, true);
	start_no_more_cpus();
	register_console(&log_console);
	cokern_host_set_state(COKERN_STATE_RUNNING);
	cokern_attach_init();

	for (index = 0; index < control->device_count; index++) {
		ret = cokern_transport_add(&pdev->dev, index);
		if (ret)
			dev_err(&pdev->dev, "cannot add device %u: error %d\n", index, ret);
	}
	ret = cokern_pci_init();
	if (ret)
		dev_err(&pdev->dev, "cannot add the PCI functions: error %d\n", ret);
	return 0;
}

static const struct acpi_device_id guest_ids[] = {
	{ COKERN_ACPI_HID },
	{}
};
MODULE_DEVICE_TABLE(acpi, guest_ids);

static struct platform_driver guest_driver = {
	.driver = {
		.name			= KBUILD_MODNAME,
		.acpi_match_table	= guest_ids,
		.dev_groups		= cokern_clock_groups,
	},
};

static int __init cokern_guest_init(void)
{
	return platform_driver_probe(&guest_driver, guest_probe);
}

module_init(cokern_guest_init);
MODULE_DESCRIPTION("Runs this kernel as a cokern guest");
MODULE_LICENSE("GPL");
