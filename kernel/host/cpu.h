/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_CPU_H
#define _COKERN_CPU_H

#include <linux/types.h>

int cokern_cpu_init(void);
void cokern_cpu_uninit(void);

int cokern_cpu_lend(unsigned int cpu);
void cokern_cpu_reclaim(unsigned int cpu);

int cokern_cpu_hold_hotplug(void);
void cokern_cpu_release_hotplug(void);

u32 cokern_cpu_spare_apic_id(void);

#endif
