// SPDX-License-Identifier: MIT OR Apache-2.0
/* Making processes, and switching between them. */
#include <stdbool.h>
#include <unistd.h>

#include "operation.h"

#define RING	8

static uint64_t spawn(unsigned int count, bool exec)
{
	uint64_t start = now();

	while (count--) {
		pid_t child = CHECK(fork());

		if (!child && exec)
			execl("/proc/self/exe", "kernel_ops", EXIT_ARGUMENT, NULL);
		if (!child)
			_exit(exec ? 127 : 0);
		await_success(child);
	}
	return now() - start;
}

static uint64_t fork_exit(unsigned int count)
{
	return spawn(count, false);
}

static uint64_t fork_exec(unsigned int count)
{
	return spawn(count, true);
}

static void pass_token(int from, int to, unsigned int laps)
{
	char token;

	while (laps--) {
		if (read(from, &token, 1) != 1 || write(to, &token, 1) != 1)
			_exit(1);
	}
}

/* A token goes round a ring of processes joined by pipes. Each hop is one operation. */
static uint64_t context_switch(unsigned int count)
{
	unsigned int laps = count / RING;
	int pipes[RING][2], i;
	pid_t children[RING];
	uint64_t start, spent;

	for (i = 0; i < RING; i++)
		CHECK(pipe(pipes[i]));
	for (i = 1; i < RING; i++) {
		children[i] = CHECK(fork());
		if (children[i])
			continue;
		/* The first lap and the last are not timed: they start and end the children. */
		pass_token(pipes[i][0], pipes[(i + 1) % RING][1], laps + 3);
		_exit(0);
	}
	CHECK(write(pipes[1][1], "", 1));
	pass_token(pipes[0][0], pipes[1][1], 1);
	start = now();
	pass_token(pipes[0][0], pipes[1][1], laps);
	spent = now() - start;
	pass_token(pipes[0][0], pipes[1][1], 1);
	for (i = 1; i < RING; i++)
		await_success(children[i]);
	for (i = 0; i < RING; i++) {
		close(pipes[i][0]);
		close(pipes[i][1]);
	}
	return spent;
}

const struct operation process_operations[] = {
	{ "fork", 40, fork_exit },
	{ "fork-exec", 6, fork_exec },
	{ "context-switch", 200 * RING, context_switch },
	{},
};
