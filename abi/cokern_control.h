/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR MIT) */
/*
 * The memory that a host and one guest share. docs/abi.md has the protocol.
 */
#ifndef _COKERN_CONTROL_H
#define _COKERN_CONTROL_H

#include "cokern_pci.h"
#include "cokern_share.h"

#define COKERN_CONTROL_MAGIC	0x4e524b43	/* "CKRN" */
#define COKERN_CONTROL_VERSION	1
#define COKERN_CONTROL_SIZE	0x8000

/* The device in the guest's DSDT whose one resource is struct cokern_control. */
#define COKERN_ACPI_HID		"CKRN0001"

#define COKERN_MAX_DEVICES	64
#define COKERN_CONFIG_SIZE	128
#define COKERN_MAX_ATTACHMENTS	64

/* A guest's doorbells: the main one, and 64 for queues that belong to certain CPUs. */
#define COKERN_MAIN_BELL	0
#define COKERN_MAX_BELLS	65

enum cokern_line {
	COKERN_LINE_CONTROL,	/* the state has changed, or there is a request or an answer */
	COKERN_LINE_LOG,	/* to the host: the kernel has logged something */
	COKERN_LINE_SHARES,	/* an attachment has changed */
	COKERN_LINE_FIRST_QUEUE,
};

enum cokern_op {
	COKERN_OP_SET_STATUS = 1,
	COKERN_OP_SET_QUEUE,
};

/**
 * struct cokern_request - a rare virtio operation
 * @op: enum cokern_op
 * @device: index into the control area's devices
 * @status: SET_STATUS: the device status; 0 resets
 * @queue: SET_QUEUE: which queue
 * @size: SET_QUEUE: its number of descriptors
 * @features: SET_STATUS: the driver's features, read along with FEATURES_OK
 * @descriptors: SET_QUEUE: physical address of the descriptor table
 * @available: SET_QUEUE: physical address of the available ring
 * @used: SET_QUEUE: physical address of the used ring
 */
struct cokern_request {
	__u32 op;
	__u32 device;
	__u32 status;
	__u16 queue;
	__u16 size;
	__u64 features;
	__u64 descriptors;
	__u64 available;
	__u64 used;
};

/**
 * struct cokern_mailbox - holds one request at a time
 * @asked: the guest adds 1 once @request is written
 * @answered: the host makes it equal to @asked once the request is done
 * @request: what to do. A wrong one stops the guest, so there is no result.
 * @reserved: pads to a cache line
 */
struct cokern_mailbox {
	__u32 asked;
	__u32 answered;
	struct cokern_request request;
	__u64 reserved;
};

/**
 * struct cokern_device - one virtio device, as the host describes it
 * @type: the virtio device id
 * @first_line: queue N kicks and is called on line @first_line + N
 * @queue_count: number of queues
 * @queue_size: the most descriptors that a queue may have
 * @reserved: zero
 * @features: what the device offers
 * @config: the device's configuration space
 */
struct cokern_device {
	__u32 type;
	__u32 first_line;
	__u16 queue_count;
	__u16 queue_size;
	__u32 reserved;
	__u64 features;
	__u8 config[COKERN_CONFIG_SIZE];
};

/**
 * struct cokern_time - the host's clocks at one moment, written about once a second
 * @sequence: odd while the rest is being written
 * @reserved: 0
 * @tsc: the TSC at that moment
 * @monotonic: nanoseconds of CLOCK_MONOTONIC, which has the rate
 * @real: nanoseconds of CLOCK_REALTIME, which also has the leaps
 */
struct cokern_time {
	__u32 sequence;
	__u32 reserved;
	__u64 tsc;
	__s64 monotonic;
	__s64 real;
};

/**
 * struct cokern_usage - a guest's own account of itself, in nanoseconds and bytes
 * @uptime: when this was written
 * @busy: the time that its CPUs have worked, summed
 * @memory_total: what its kernel manages
 * @memory_available: what of that is free, or could be freed
 * @disk_read: from all block devices
 * @disk_written: to them
 * @network_received: on its NICs and links
 * @network_sent: on those too
 * @doorbells_sent: IPIs to any other kernel
 * @doorbells_received: interrupts from any
 */
struct cokern_usage {
	__u64 uptime;
	__u64 busy;
	__u64 memory_total;
	__u64 memory_available;
	__u64 disk_read;
	__u64 disk_written;
	__u64 network_received;
	__u64 network_sent;
	__u64 doorbells_sent;
	__u64 doorbells_received;
};

/**
 * struct cokern_meter - how the host asks for that
 * @asked: the host adds 1, and rings COKERN_LINE_CONTROL
 * @answered: the guest makes it equal to @asked once @usage is written, and does not ring
 * @usage: the answer
 */
struct cokern_meter {
	__u32 asked;
	__u32 answered;
	struct cokern_usage usage;
};

enum cokern_state {
	COKERN_STATE_BOOTING,
	COKERN_STATE_RUNNING,	/* every CPU is up, and heeds @halt */
	COKERN_STATE_POWERED_OFF,
	COKERN_STATE_REBOOTED,
	COKERN_STATE_PANICKED,
};

/**
 * struct cokern_control - the control area, in the guest's reserved RAM
 * @magic: COKERN_CONTROL_MAGIC
 * @version: COKERN_CONTROL_VERSION
 * @device_count: how many of @devices are in use
 * @state: enum cokern_state, written by the guest
 * @halt: set by the host: the next NMI means "halt for good"
 * @halted_cpus: each guest CPU adds 1 as it obeys @halt
 * @flushes: goes up when the guard needs each CPU to exit once
 * @reserved: pads to a cache line
 * @mailbox: requests from the guest
 * @to_host: queue kicks
 * @line_bells: which of @to_guest each line rings, written by the guest
 * @to_guest: queue calls
 * @devices: the virtio devices
 * @attachments: its regions and links
 * @pci: its PCI functions
 * @time: the host's
 * @meter: what the guest has used
 */
struct cokern_control {
	__u32 magic;
	__u32 version;
	__u32 device_count;
	__u32 state;
	__u32 halt;
	__u32 halted_cpus;
	__u32 flushes;
	__u32 reserved[9];
	struct cokern_mailbox mailbox;
	struct cokern_doorbell to_host;
	__u8 line_bells[COKERN_MAX_LINES];
	struct cokern_doorbell to_guest[COKERN_MAX_BELLS];
	struct cokern_device devices[COKERN_MAX_DEVICES];
	struct cokern_attachment attachments[COKERN_MAX_ATTACHMENTS];
	struct cokern_pci pci;
	struct cokern_time time;
	struct cokern_meter meter;
};

#endif
