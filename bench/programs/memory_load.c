// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * memory_load chase KIB: prints the nanoseconds of a load that depends on the
 * last, in that much memory, for each of a few samples.
 * memory_load thrash KIB: reads and writes that much, until it is killed.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LINE_SIZE	64
#define SAMPLES		5
#define LOADS		2000000

struct line {
	struct line *volatile next;
	char rest[LINE_SIZE - sizeof(void *)];
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

/* One cycle through all the lines, in an order that no prefetcher can guess. */
static void shuffle(struct line *lines, size_t count)
{
	lines[0].next = lines;
	for (size_t i = 1; i < count; i++) {
		struct line *before = &lines[random() % i];

		lines[i].next = before->next;
		before->next = &lines[i];
	}
}

static void chase(struct line *line)
{
	/* The first warms up. */
	for (int sample = 0; sample <= SAMPLES; sample++) {
		double start = now();

		for (int load = 0; load < LOADS; load++)
			line = line->next;
		if (sample)
			printf("%f\n", (now() - start) / LOADS);
	}
}

static void thrash(struct line *lines, size_t count)
{
	for (;;)
		for (size_t i = 0; i < count; i++)
			lines[i].next = lines[i].next;
}

int main(int argc, char **argv)
{
	size_t count = argc == 3 ? strtoul(argv[2], NULL, 10) * 1024 / LINE_SIZE : 0;
	struct line *lines;

	if (!count)
		errx(2, "usage: memory_load chase|thrash KIB");
	lines = aligned_alloc(LINE_SIZE, count * LINE_SIZE);
	if (!lines)
		err(1, "cannot have %s KiB", argv[2]);
	shuffle(lines, count);
	if (!strcmp(argv[1], "thrash"))
		thrash(lines, count);
	chase(lines);
	return 0;
}
