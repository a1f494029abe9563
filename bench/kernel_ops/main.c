// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Times kernel operations on one CPU, in a current folder that is on tmpfs.
 * Prints a line of JSON for each, in nanoseconds an operation.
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

#include "operation.h"

#define WARM_UPS	2
#define SAMPLES		15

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

static int compare(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static void measure(const struct operation *operation)
{
	double costs[SAMPLES];
	int i;

	for (i = 0; i < WARM_UPS; i++)
		operation->sample(operation->count);
	for (i = 0; i < SAMPLES; i++)
		costs[i] = (double)operation->sample(operation->count) / operation->count;
	qsort(costs, SAMPLES, sizeof(costs[0]), compare);

	printf("{\"name\": \"%s\", \"median\": %.2f, ", operation->name, costs[SAMPLES / 2]);
	printf("\"low_quartile\": %.2f, \"high_quartile\": %.2f, ", costs[SAMPLES / 4],
	       costs[SAMPLES - 1 - SAMPLES / 4]);
	printf("\"least\": %.2f, \"most\": %.2f, ", costs[0], costs[SAMPLES - 1]);
	printf("\"samples\": %d, \"count\": %u}\n", SAMPLES, operation->count);
}

static void print_name(const struct operation *operation)
{
	puts(operation->name);
}

/* Visits the one called @name, or all if that is NULL. Returns whether there was any. */
static bool visit(const char *name, void (*action)(const struct operation *))
{
	const struct operation *const *table, *operation;
	bool found = false;

	for (table = tables; *table; table++) {
		for (operation = *table; operation->name; operation++) {
			if (name && strcmp(name, operation->name))
				continue;
			found = true;
			if (action)
				action(operation);
		}
	}
	return found;
}

static void prepare(void)
{
	static char output[64 * KIB];
	struct statfs folder;
	cpu_set_t cpus;

	CHECK(statfs(".", &folder));
	if (folder.f_type != TMPFS_MAGIC)
		errx(2, "the current folder is not on tmpfs; start in one such as /dev/shm");
	CPU_ZERO(&cpus);
	CPU_SET(CHECK(sched_getcpu()), &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
	/* Output waits for the end, as whatever carries it away would run during the next row. */
	setvbuf(stdout, output, _IOFBF, sizeof(output));
}

int main(int argc, char **argv)
{
	int i;

	if (argc == 2 && !strcmp(argv[1], EXIT_ARGUMENT))
		return 0;
	if (argc == 2 && !strcmp(argv[1], "--list"))
		return !visit(NULL, print_name);
	for (i = 1; i < argc; i++) {
		if (!visit(argv[i], NULL))
			errx(2, "there is no operation '%s'; --list names them", argv[i]);
	}

	prepare();
	if (argc == 1)
		visit(NULL, measure);
	for (i = 1; i < argc; i++)
		visit(argv[i], measure);
	CHECK(fflush(stdout));
	return 0;
}
