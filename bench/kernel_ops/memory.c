// SPDX-License-Identifier: MIT OR Apache-2.0
/* Faults and mappings. */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "operation.h"

#define MAPPED	(256 * KIB)

static sigjmp_buf before_fault;

/* Small pages, whatever the kernel's policy and however its free memory lies. */
static char *map_anonymous(size_t size, int protection)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	char *area = (char *)CHECK(mmap(NULL, size, protection, flags, -1, 0));

	CHECK(madvise(area, size, MADV_NOHUGEPAGE));
	return area;
}

static uint64_t page_fault(unsigned int count)
{
	size_t size = (size_t)count * PAGE, offset;
	char *area = map_anonymous(size, PROT_READ | PROT_WRITE);
	uint64_t start = now(), spent;

	for (offset = 0; offset < size; offset += PAGE)
		((volatile char *)area)[offset] = 1;
	spent = now() - start;
	munmap(area, size);
	return spent;
}

static void leave_fault(int number)
{
	siglongjmp(before_fault, number);
}

static void write_and_recover(volatile char *place)
{
	if (sigsetjmp(before_fault, 1))
		return;
	*place = 1;
	errx(1, "a write to a read-only page did not fault");
}

static uint64_t protection_fault(unsigned int count)
{
	char *page = map_anonymous(PAGE, PROT_READ);
	uint64_t start, spent;

	CHECK(signal(SIGSEGV, leave_fault));
	start = now();
	while (count--)
		write_and_recover(page);
	spent = now() - start;
	signal(SIGSEGV, SIG_DFL);
	munmap(page, PAGE);
	return spent;
}

/* Maps a file, reads a byte of each page, and unmaps it. */
static uint64_t map_file(unsigned int count)
{
	int file = CHECK(open(".", O_TMPFILE | O_RDWR, 0600));
	static char contents[MAPPED];
	uint64_t start, spent;
	size_t offset;

	CHECK(write(file, contents, MAPPED));
	start = now();
	while (count--) {
		char *area = (char *)CHECK(mmap(NULL, MAPPED, PROT_READ, MAP_SHARED, file, 0));

		for (offset = 0; offset < MAPPED; offset += PAGE)
			(void)((volatile char *)area)[offset];
		munmap(area, MAPPED);
	}
	spent = now() - start;
	close(file);
	return spent;
}

static uint64_t memory_copy(unsigned int count)
{
	char *area = map_anonymous(2 * MIB, PROT_READ | PROT_WRITE);
	uint64_t start, spent;

	memset(area, 1, 2 * MIB);
	start = now();
	while (count--) {
		memcpy(area, area + MIB, MIB);
		/* Keeps the compiler from dropping a copy that nothing reads. */
		__asm__ volatile("" : : "r"(area) : "memory");
	}
	spent = now() - start;
	munmap(area, 2 * MIB);
	return spent;
}

const struct operation memory_operations[] = {
	{ "page-fault", 500, page_fault },
	{ "protection-fault", 200, protection_fault },
	{ "mmap-256k", 40, map_file },
	{ "memory-copy-1m", 4, memory_copy },
	{},
};
