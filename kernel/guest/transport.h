/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COKERN_TRANSPORT_H
#define _COKERN_TRANSPORT_H

struct device;

int cokern_transport_add(struct device *parent, unsigned int index);

#endif
