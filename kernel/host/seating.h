/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_SEATING_H
#define _COKERN_SEATING_H

#include <linux/types.h>

struct cokern_share;
struct cokern_slot;

int cokern_seating_take(struct cokern_share *share, struct cokern_slot *slot);
void cokern_seating_leave(struct cokern_share *share, unsigned int seat);
void cokern_seating_set_target(struct cokern_share *share, unsigned int seat, u64 target);

#endif
