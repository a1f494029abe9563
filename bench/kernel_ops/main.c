// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Times kernel operations on one CPU, in a current folder that is on tmpfs.
 * Prints a line for each: its name, and its samples in nanoseconds an operation.
 */
#include <linux/magic.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "operation.h"

#define ROUNDS			5
#define SAMPLES_PER_ROUND	3
#define SETTLE_US		50000
#define SAMPLES			(ROUNDS * SAMPLES_PER_ROUND)

struct result {
	const struct operation *operation;
	bool chosen;
	double costs[SAMPLES];
};

static const struct operation *const tables[] = {
	call_operations, process_operations, memory_operations, file_operations, ipc_operations,
	NULL,
};

uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

long checked(long result, const char *call)
{
	if (result == -1)
		err(1, "%s", call);
	return result;
}

void await_success(int child)
{
	int status;

	CHECK(waitpid(child, &status, 0));
	if (status)
		errx(1, "a child ended with wait status %#x", status);
}

static void take_samples(struct result *result, int round)
{
	const struct operation *operation = result->operation;
	double *costs = result->costs + round * SAMPLES_PER_ROUND;
	int i;

	/* What the last operation left to RCU gets done, and then this one warms up. */
	usleep(SETTLE_US);
	operation->sample(operation->count);
	for (i = 0; i < SAMPLES_PER_ROUND; i++)
		costs[i] = (double)operation->sample(operation->count) / operation->count;
}

static void print_result(struct result *result)
{
	int i;

	printf("%s", result->operation->name);
	for (i = 0; i < SAMPLES; i++)
		printf(" %.2f", result->costs[i]);
	printf("\n");
}

/* One for each operation, and then one with none. */
static struct result *new_results(bool chosen)
{
	const struct operation *const *table, *operation;
	struct result *results = NULL;
	size_t count = 0;

	for (table = tables; *table; table++) {
		for (operation = *table; operation->name; operation++) {
			results = reallocarray(results, count + 2, sizeof(*results));
			if (!results)
				err(1, "reallocarray");
			results[count++] = (struct result){ operation, chosen, {} };
			results[count].operation = NULL;
		}
	}
	return results;
}

static void choose(struct result *result, const char *name)
{
	while (result->operation && strcmp(result->operation->name, name))
		result++;
	if (!result->operation)
		errx(2, "there is no operation '%s'; --list names them", name);
	result->chosen = true;
}

/*
 * The operations take turns, since samples in a row share the kernel's state and stray together.
 * Output waits for the end, or whatever carries it away would be timed too.
 */
static void measure(struct result *results)
{
	struct result *result;
	int round;

	for (round = 0; round < ROUNDS; round++) {
		for (result = results; result->operation; result++) {
			if (result->chosen)
				take_samples(result, round);
		}
	}
	for (result = results; result->operation; result++) {
		if (result->chosen)
			print_result(result);
	}
}

static void prepare(void)
{
	struct statfs folder;
	cpu_set_t cpus;

	CHECK(statfs(".", &folder));
	if (folder.f_type != TMPFS_MAGIC)
		errx(2, "the current folder is not on tmpfs; start in one such as /dev/shm");
	CPU_ZERO(&cpus);
	CPU_SET(CHECK(sched_getcpu()), &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
}

int main(int argc, char **argv)
{
	struct result *results;
	int i;

	if (argc == 2 && !strcmp(argv[1], EXIT_ARGUMENT))
		return 0;
	results = new_results(argc == 1);
	if (argc == 2 && !strcmp(argv[1], "--list")) {
		for (i = 0; results[i].operation; i++)
			puts(results[i].operation->name);
	} else {
		for (i = 1; i < argc; i++)
			choose(results, argv[i]);
		prepare();
		measure(results);
	}
	free(results);
	CHECK(fflush(stdout));
	return 0;
}
