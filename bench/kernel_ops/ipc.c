// SPDX-License-Identifier: MIT OR Apache-2.0
/* Latency and bandwidth between two processes, over pipes and local sockets. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "operation.h"

#define BULK	(64 * KIB)

/* The descriptors that one of the two processes reads and writes. */
struct end {
	int in, out;
};

struct channel {
	struct end parent, child;
};

static char buffer[BULK];

static struct channel over_pipes(void)
{
	int down[2], up[2];

	CHECK(pipe(down));
	CHECK(pipe(up));
	return (struct channel){ { up[0], down[1] }, { down[0], up[1] } };
}

static struct channel over_sockets(int parent, int child)
{
	return (struct channel){ { parent, CHECK(dup(parent)) }, { child, CHECK(dup(child)) } };
}

static struct channel over_unix(void)
{
	int pair[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	return over_sockets(pair[0], pair[1]);
}

static int loopback_socket(int type)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	int bound = CHECK(socket(AF_INET, type, 0));

	CHECK(bind(bound, (struct sockaddr *)&address, sizeof(address)));
	return bound;
}

static void connect_to(int from, int to)
{
	struct sockaddr_in address;
	socklen_t length = sizeof(address);

	CHECK(getsockname(to, (struct sockaddr *)&address, &length));
	CHECK(connect(from, (struct sockaddr *)&address, length));
}

static struct channel over_udp(void)
{
	int parent = loopback_socket(SOCK_DGRAM), child = loopback_socket(SOCK_DGRAM);

	connect_to(parent, child);
	connect_to(child, parent);
	return over_sockets(parent, child);
}

static struct channel over_tcp(void)
{
	int listener = loopback_socket(SOCK_STREAM), parent = loopback_socket(SOCK_STREAM);
	int child, on = 1;

	CHECK(listen(listener, 1));
	connect_to(parent, listener);
	child = CHECK(accept(listener, NULL, NULL));
	close(listener);
	CHECK(setsockopt(parent, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	return over_sockets(parent, child);
}

static void close_end(struct end end)
{
	close(end.in);
	close(end.out);
}

static void transmit(struct end end, size_t size)
{
	while (size)
		size -= CHECK(write(end.out, buffer, size));
}

static void receive(struct end end, size_t size)
{
	while (size) {
		size_t got = CHECK(read(end.in, buffer, size));

		if (!got)
			errx(1, "the other process has gone");
		size -= got;
	}
}

static void ask(struct end end, size_t size, unsigned int count)
{
	while (count--) {
		transmit(end, size);
		receive(end, 1);
	}
}

/* One operation sends @size bytes and gets one back. */
static uint64_t exchange(struct channel channel, size_t size, unsigned int count)
{
	pid_t child = CHECK(fork());
	uint64_t start, spent;

	if (!child) {
		close_end(channel.parent);
		/* The first exchange and the last are not timed: they start and end the child. */
		for (count += 2; count; count--) {
			receive(channel.child, size);
			transmit(channel.child, 1);
		}
		_exit(0);
	}
	close_end(channel.child);
	ask(channel.parent, size, 1);
	start = now();
	ask(channel.parent, size, count);
	spent = now() - start;
	ask(channel.parent, size, 1);
	await_success(child);
	close_end(channel.parent);
	return spent;
}

static uint64_t pipe_round_trip(unsigned int count)
{
	return exchange(over_pipes(), 1, count);
}

static uint64_t unix_round_trip(unsigned int count)
{
	return exchange(over_unix(), 1, count);
}

static uint64_t udp_round_trip(unsigned int count)
{
	return exchange(over_udp(), 1, count);
}

static uint64_t tcp_round_trip(unsigned int count)
{
	return exchange(over_tcp(), 1, count);
}

static uint64_t pipe_bulk(unsigned int count)
{
	return exchange(over_pipes(), BULK, count);
}

static uint64_t unix_bulk(unsigned int count)
{
	return exchange(over_unix(), BULK, count);
}

static uint64_t tcp_bulk(unsigned int count)
{
	return exchange(over_tcp(), BULK, count);
}

const struct operation ipc_operations[] = {
	{ "pipe-round-trip", 200, pipe_round_trip },
	{ "unix-round-trip", 800, unix_round_trip },
	{ "udp-round-trip", 80, udp_round_trip },
	{ "tcp-round-trip", 60, tcp_round_trip },
	{ "pipe-64k", 16, pipe_bulk },
	{ "unix-64k", 16, unix_bulk },
	{ "tcp-64k", 16, tcp_bulk },
	{},
};
