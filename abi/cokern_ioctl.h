/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR MIT) */
/*
 * The interface of cokern.ko. One open descriptor is one guest, and closing
 * it stops the guest and returns everything. docs/abi.md lists the errors.
 */
#ifndef _COKERN_IOCTL_H
#define _COKERN_IOCTL_H

#include "cokern_guard.h"
#include "cokern_pci.h"
#include "cokern_share.h"

#define COKERN_DEVICE_NAME	"cokern-control"
#define COKERN_IOCTL_VERSION	2

/* RAM is lent in aligned blocks of this size. */
#define COKERN_BLOCK_SIZE	0x200000
#define COKERN_LOW_SLOT_SIZE	0x8000

#define COKERN_INFO_X2APIC	0x1

/**
 * struct cokern_info - facts about the machine that a loader needs
 * @version: COKERN_IOCTL_VERSION
 * @flags: COKERN_INFO_X2APIC if lent CPUs arrive in x2APIC mode
 * @tsc_khz: the TSC's frequency
 * @spare_apic_id: an APIC id that no CPU has; below 255 if there is one
 */
struct cokern_info {
	__u32 version;
	__u32 flags;
	__u32 tsc_khz;
	__u32 spare_apic_id;
};

/**
 * struct cokern_lend_cpu - a CPU to take from the host
 * @cpu: its Linux number
 * @apic_id: set to its APIC id
 */
struct cokern_lend_cpu {
	__u32 cpu;
	__u32 apic_id;
};

/**
 * struct cokern_range - physical memory
 * @start: first address
 * @size: length in bytes
 */
struct cokern_range {
	__u64 start;
	__u64 size;
};

/**
 * struct cokern_binding - ties an eventfd to a doorbell line
 * @line: below COKERN_MAX_LINES
 * @eventfd: the descriptor
 */
struct cokern_binding {
	__u32 line;
	__s32 eventfd;
};

#define COKERN_START_LA57	0x1

/**
 * struct cokern_start - how the first lent CPU enters the guest, in long mode
 * @control: address of struct cokern_control, page aligned
 * @page_table: root of the tables that identity-map @entry and the first MiB
 * @entry: RIP
 * @argument: RSI
 * @flags: COKERN_START_LA57 if the tables have five levels, and not four
 *
 * The first four are physical addresses in lent RAM, which holds the whole of @control.
 */
struct cokern_start {
	__u64 control;
	__u64 page_table;
	__u64 entry;
	__u64 argument;
	__u64 flags;
};

/**
 * struct cokern_named - a region to create or remove
 * @name: ASCII letters, digits, '_', '.' and '-', from a letter or digit to a zero
 * @size: for a new one: bytes, a whole number of pages
 */
struct cokern_named {
	char name[COKERN_NAME_SIZE];
	__u64 size;
};

/**
 * struct cokern_attach - a share to give to the guest
 * @descriptor: a link's, or a region's. If it is read-only, so is the guest's region.
 * @ends: for a link, what the guest is told
 */
struct cokern_attach {
	__s32 descriptor;
	struct cokern_link_ends ends;
};

/**
 * struct cokern_lend_function - a PCI function that the guest will drive
 * @descriptor: VFIO's for it, which stays open until the guest has stopped
 * @reserved: 0
 * @bars: the pages that a guarded guest may reach. Some are empty.
 * @table: those of them that hold the MSI-X table, where it gets a blank page instead
 */
struct cokern_lend_function {
	__s32 descriptor;
	__u32 reserved;
	struct cokern_range bars[COKERN_FUNCTION_BARS];
	struct cokern_range table;
};

/* Why cokern.ko wants a guest stopped. It signals COKERN_LINE_CONTROL. */
enum cokern_fault {
	COKERN_FAULT_NONE,
	COKERN_FAULT_BAD_LINE,		/* it rang a line that is not bound */
	COKERN_FAULT_BAD_TARGET,	/* a doorbell is missing, or not on its CPUs */
	COKERN_FAULT_HOST_DOWN,		/* the host is shutting down */
	COKERN_FAULT_BREACH,		/* COKERN_GET_GUARD says which */
};

#define COKERN_GET_INFO		_IOR(COKERN_IOCTL_TYPE, 0x80, struct cokern_info)
/* Returns a descriptor for the guest's RAM, whose offsets are physical addresses. */
#define COKERN_OPEN_RAM		_IO(COKERN_IOCTL_TYPE, 0x81)

/* Puts the guest under the guard. Only before COKERN_ATTACH, _LEND_FUNCTION and _START. */
#define COKERN_GUARD		_IO(COKERN_IOCTL_TYPE, 0x8f)
/* At any time after that, until the close. */
#define COKERN_GET_GUARD	_IOR(COKERN_IOCTL_TYPE, 0x90, struct cokern_guard_report)

/* Only before COKERN_START. */
#define COKERN_LEND_CPU		_IOWR(COKERN_IOCTL_TYPE, 0x82, struct cokern_lend_cpu)
#define COKERN_LEND_RAM		_IOW(COKERN_IOCTL_TYPE, 0x83, struct cokern_range)
#define COKERN_LEND_LOW_SLOT	_IOR(COKERN_IOCTL_TYPE, 0x84, struct cokern_range)
#define COKERN_LEND_FUNCTION	_IOW(COKERN_IOCTL_TYPE, 0x91, struct cokern_lend_function)
#define COKERN_BIND_KICK	_IOW(COKERN_IOCTL_TYPE, 0x85, struct cokern_binding)
#define COKERN_BIND_CALL	_IOW(COKERN_IOCTL_TYPE, 0x86, struct cokern_binding)

#define COKERN_START		_IOW(COKERN_IOCTL_TYPE, 0x87, struct cokern_start)
/* The guest has reached COKERN_STATE_RUNNING: its low slot and its turn are free. */
#define COKERN_BOOTED		_IO(COKERN_IOCTL_TYPE, 0x88)
/* Returns the first enum cokern_fault. */
#define COKERN_GET_FAULT	_IO(COKERN_IOCTL_TYPE, 0x89)
/* Stops every CPU for good. The RAM stays readable until the close. */
#define COKERN_STOP		_IO(COKERN_IOCTL_TYPE, 0x8a)
/* Only after that. The CPUs go back now, and not at the close. */
#define COKERN_RECLAIM_CPUS	_IO(COKERN_IOCTL_TYPE, 0x92)
/* At any time before COKERN_STOP. */
#define COKERN_ATTACH		_IOW(COKERN_IOCTL_TYPE, 0x8b, struct cokern_attach)

/* These have nothing to do with the descriptor's guest. */
#define COKERN_CREATE_REGION	_IOW(COKERN_IOCTL_TYPE, 0x8c, struct cokern_named)
#define COKERN_REMOVE_REGION	_IOW(COKERN_IOCTL_TYPE, 0x8d, struct cokern_named)
/*
 * Returns a descriptor for a new link of this many bytes, to attach to two
 * guests. If its last copy is closed before that, so is the link.
 */
#define COKERN_OPEN_LINK	_IOW(COKERN_IOCTL_TYPE, 0x8e, __u64)

#endif
