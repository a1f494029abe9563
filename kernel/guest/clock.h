/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_CLOCK_H
#define _COKERN_CLOCK_H

#include <linux/sysfs.h>

extern const struct attribute_group *cokern_clock_groups[];

#endif
