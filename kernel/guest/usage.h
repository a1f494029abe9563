/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_USAGE_H
#define _COKERN_USAGE_H

void cokern_usage_on_ring(void);

#endif
