// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Sends bytes one way, in the same manner over any kind of stream socket.
 *
 *	link_stream serve FAMILY ADDRESS	listens, and goes into the background
 *	link_stream send FAMILY ADDRESS MIB...	prints the nanoseconds that each amount took
 *
 * An amount ends when the server has read all of it, and closed its connection.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>
#include <linux/vm_sockets.h>

#define PORT		5001
/* As iperf3's. */
#define CHUNK		(128 << 10)
#define CHECK(call)	checked(call, #call)

union address {
	struct sockaddr any;
	struct sockaddr_in tcp;
	struct sockaddr_vm vsock;
	struct sockaddr_un local;
};

static char buffer[CHUNK];
static union address address;

static long checked(long result, const char *call)
{
	if (result == -1)
		err(1, "%s", call);
	return result;
}

/* Returns the address's size. */
static socklen_t parse_address(const char *family, const char *text)
{
	if (!strcmp(family, "tcp") && inet_aton(text, &address.tcp.sin_addr)) {
		address.tcp.sin_family = AF_INET;
		address.tcp.sin_port = htons(PORT);
		return sizeof(address.tcp);
	}
	if (!strcmp(family, "vsock")) {
		address.vsock.svm_family = AF_VSOCK;
		address.vsock.svm_port = PORT;
		address.vsock.svm_cid = strtol(text, NULL, 10);
		return sizeof(address.vsock);
	}
	if (!strcmp(family, "unix") && strlen(text) < sizeof(address.local.sun_path)) {
		address.local.sun_family = AF_UNIX;
		strcpy(address.local.sun_path, text);
		return sizeof(address.local);
	}
	errx(2, "'%s %s' is no address of tcp, vsock or unix", family, text);
}

static void drain(int connection)
{
	while (CHECK(read(connection, buffer, sizeof(buffer))))
		;
	close(connection);
}

static void serve(socklen_t size)
{
	int listener = CHECK(socket(address.any.sa_family, SOCK_STREAM, 0));

	CHECK(bind(listener, &address.any, size));
	CHECK(listen(listener, 1));
	CHECK(daemon(1, 0));
	for (;;)
		drain(CHECK(accept(listener, NULL, NULL)));
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long time_to_send(socklen_t size, long left)
{
	int connection = CHECK(socket(address.any.sa_family, SOCK_STREAM, 0));
	long start = now();

	CHECK(connect(connection, &address.any, size));
	while (left > 0)
		left -= CHECK(write(connection, buffer, left < CHUNK ? left : CHUNK));
	CHECK(shutdown(connection, SHUT_WR));
	drain(connection);
	return now() - start;
}

int main(int argc, char **argv)
{
	socklen_t size;
	int index;

	if (argc < 4)
		errx(2, "usage: link_stream serve|send FAMILY ADDRESS [MIB...]");
	size = parse_address(argv[2], argv[3]);
	memset(buffer, 1, sizeof(buffer));
	if (!strcmp(argv[1], "serve"))
		serve(size);
	for (index = 4; index < argc; index++)
		printf("%ld\n", time_to_send(size, atol(argv[index]) << 20));
	return 0;
}
