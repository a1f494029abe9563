// SPDX-License-Identifier: MIT OR Apache-2.0
/* Files in the current folder. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "operation.h"

#define NAME	"kernel_ops.scratch"

static char block[64 * KIB];

static int create(size_t size)
{
	int file = CHECK(open(NAME, O_CREAT | O_EXCL | O_RDWR, 0600));

	if (size && CHECK(write(file, block, size)) != (long)size)
		errx(1, "the current folder is full");
	return file;
}

static void discard(int file)
{
	close(file);
	CHECK(unlink(NAME));
}

static uint64_t file_stat(unsigned int count)
{
	int file = create(0);
	uint64_t start = now(), spent;
	struct stat status;

	while (count--)
		CHECK(stat(NAME, &status));
	spent = now() - start;
	discard(file);
	return spent;
}

static uint64_t file_open_close(unsigned int count)
{
	int file = create(0);
	uint64_t start = now(), spent;

	while (count--)
		close(CHECK(open(NAME, O_RDONLY)));
	spent = now() - start;
	discard(file);
	return spent;
}

static uint64_t create_delete(unsigned int count, size_t size)
{
	uint64_t start = now();

	while (count--)
		discard(create(size));
	return now() - start;
}

static uint64_t create_delete_empty(unsigned int count)
{
	return create_delete(count, 0);
}

static uint64_t create_delete_10k(unsigned int count)
{
	return create_delete(count, 10 * KIB);
}

static uint64_t file_read(unsigned int count)
{
	int file = create(sizeof(block));
	uint64_t start = now(), spent;

	while (count--)
		CHECK(pread(file, block, sizeof(block), 0));
	spent = now() - start;
	discard(file);
	return spent;
}

const struct operation file_operations[] = {
	{ "stat", 200, file_stat },
	{ "open-close", 300, file_open_close },
	{ "create-delete-0k", 800, create_delete_empty },
	{ "create-delete-10k", 400, create_delete_10k },
	{ "file-read-64k", 40, file_read },
	{},
};
