/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_PARK_H
#define _COKERN_PARK_H

void cokern_park_init(void);

#endif
