/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_POWER_H
#define _COKERN_POWER_H

#include "guest.h"

int cokern_power_init(void);
void cokern_power_uninit(void);

int cokern_power_add(struct cokern_guest *guest);
void cokern_power_remove(struct cokern_guest *guest);

#endif
