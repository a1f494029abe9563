/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef OPERATION_H
#define OPERATION_H

#include <err.h>
#include <stdint.h>

#define PAGE	4096
#define KIB	1024
#define MIB	(1024 * KIB)

/* The program ends at once if this is its argument, which gives exec something to run. */
#define EXIT_ARGUMENT	"--exit"

/**
 * struct operation - one row of the results
 * @name: how it is chosen and printed; NULL ends a table
 * @count: how many times one sample does it; several ticks' worth where RCU or time slices matter
 * @sample: sets up, does it @count times, cleans up, and returns the nanoseconds of the middle part
 */
struct operation {
	const char *name;
	unsigned int count;
	uint64_t (*sample)(unsigned int count);
};

extern const struct operation call_operations[];
extern const struct operation process_operations[];
extern const struct operation memory_operations[];
extern const struct operation file_operations[];
extern const struct operation ipc_operations[];

uint64_t now(void);
long checked(long result, const char *call);
void await_success(int child);

/* A call that fails is quick, and would pass for a good result. */
#define CHECK(call)	checked((long)(call), #call)

#endif
