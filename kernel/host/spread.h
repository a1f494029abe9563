/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_SPREAD_H
#define _COKERN_SPREAD_H

/* A few CPUs are enough to saturate the memory. */
#define COKERN_SPREAD_MAX 8

unsigned int cokern_spread_width(void);
void cokern_spread(unsigned int parts, void (*run)(void *job, unsigned int part), void *job);

#endif
