// SPDX-License-Identifier: GPL-2.0
/*
 * One case of ../src/main.rs, between two modules. Loading it in both kernels
 * runs the case, and leaves the nanoseconds of a trip in the asker's "cost".
 */
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/net.h>
#include <linux/nsproxy.h>
#include <linux/sched/signal.h>
#include <linux/tcp.h>
#include <net/sock.h>

#include <cokern.h>

#define PORT 7401
#define MAX_SIZE 1024

static char *region_name, *kind, *address;
static unsigned int size, count, cost;
static bool asks;
module_param_named(region, region_name, charp, 0);
module_param(kind, charp, 0);
module_param(address, charp, 0);
module_param(size, uint, 0);
module_param(count, uint, 0);
module_param(asks, bool, 0);
module_param(cost, uint, 0444);

struct lone_word {
	u32 word;
} ____cacheline_aligned;

/* Each case leaves it ready for the next. Pairs have the answerer's word first. */
struct desk {
	struct lone_word turn, posted[2], arrived[2];
	u8 bytes[MAX_SIZE];
};

static struct desk *desk;
static struct cokern_semaphore posted[2], arrived[2];
static struct socket *connection;
static u8 own[MAX_SIZE];

static int spin(void)
{
	cpu_relax();
	return signal_pending(current) ? -EINTR : 0;
}

static int line_send(void)
{
	/* Pairs with line_receive() in the other kernel. */
	virt_store_release(&desk->turn.word, asks);
	return 0;
}

static int line_receive(void)
{
	int ret = 0;

	/* Pairs with line_send() in the other kernel. */
	while (!ret && virt_load_acquire(&desk->turn.word) == asks)
		ret = spin();
	return ret;
}

static int semaphore_send(void)
{
	memcpy(desk->bytes, own, size);
	return cokern_semaphore_up(&posted[asks]);
}

static int semaphore_receive(void)
{
	int ret = 0;

	while (!ret && !cokern_semaphore_try_down(&posted[!asks]))
		ret = spin();
	memcpy(own, desk->bytes, size);
	return ret;
}

static int doorbell_receive(void)
{
	int ret = cokern_semaphore_down(&posted[!asks], KTIME_MAX);

	memcpy(own, desk->bytes, size);
	return ret;
}

static int tcp_send(void)
{
	struct msghdr message = { .msg_flags = MSG_NOSIGNAL };
	struct kvec vector = { own, size };

	return kernel_sendmsg(connection, &message, &vector, 1, size) == size ? 0 : -EIO;
}

static int tcp_receive(void)
{
	struct kvec vector = { own, size };
	struct msghdr message = {};
	int got = kernel_recvmsg(connection, &message, &vector, 1, size, MSG_WAITALL);

	return got == size ? 0 : -EIO;
}

static int meet(void)
{
	return cokern_semaphore_up(&arrived[asks]) ?:
	       cokern_semaphore_down(&arrived[!asks], KTIME_MAX);
}

static int tcp_open(void)
{
	struct sockaddr_in place = {
		.sin_family = AF_INET,
		.sin_port = htons(PORT),
		.sin_addr.s_addr = in_aton(address),
	};
	struct sockaddr *name = (struct sockaddr *)&place;
	struct socket *socket;
	int ret;

	ret = sock_create_kern(current->nsproxy->net_ns, AF_INET, SOCK_STREAM, IPPROTO_TCP,
			       &socket);
	if (ret)
		return ret;
	tcp_sock_set_nodelay(socket->sk);
	if (asks) {
		connection = socket;
		return meet() ?: kernel_connect(socket, name, sizeof(place), 0);
	}
	sock_set_reuseaddr(socket->sk);
	ret = kernel_bind(socket, name, sizeof(place)) ?: kernel_listen(socket, 1) ?:
	      meet() ?: kernel_accept(socket, &connection, 0);
	sock_release(socket);
	return ret;
}

static const struct way {
	const char *kind;
	int (*send)(void);
	int (*receive)(void);
	int (*open)(void);
} ways[] = {
	{ "line", line_send, line_receive },
	{ "semaphore", semaphore_send, semaphore_receive },
	{ "doorbell", semaphore_send, doorbell_receive },
	{ "tcp", tcp_send, tcp_receive, tcp_open },
};

static int make_trips(const struct way *way, unsigned int trips)
{
	int ret = 0;

	while (!ret && trips--)
		ret = asks ? way->send() ?: way->receive() : way->receive() ?: way->send();
	return ret;
}

static int time_trips(const struct way *way)
{
	u64 start;
	int ret;

	ret = (way->open ? way->open() : 0) ?: meet() ?: make_trips(way, DIV_ROUND_UP(count, 4));
	if (ret)
		return ret;
	start = ktime_get_ns();
	ret = make_trips(way, count);
	cost = (ktime_get_ns() - start) / count;
	return ret ?: meet();
}

static int run(struct cokern_region *region)
{
	int i, ret = 0;

	desk = cokern_region_at(region, 0, sizeof(*desk));
	if (IS_ERR(desk))
		return PTR_ERR(desk);
	for (i = 0; !ret && i < 2; i++)
		ret = cokern_semaphore_init(&posted[i], region, offsetof(struct desk, posted[i])) ?:
		      cokern_semaphore_init(&arrived[i], region, offsetof(struct desk, arrived[i]));
	for (i = 0; !ret && i < ARRAY_SIZE(ways); i++)
		if (!strcmp(kind, ways[i].kind))
			return time_trips(&ways[i]);
	return ret ?: -EINVAL;
}

static int __init trips_init(void)
{
	struct cokern_region *region;
	int ret;

	if (!region_name || !kind || !address || !count || size > MAX_SIZE)
		return -EINVAL;
	region = cokern_region_open(region_name);
	if (IS_ERR(region))
		return PTR_ERR(region);
	ret = run(region);
	if (connection)
		sock_release(connection);
	cokern_region_close(region);
	return ret;
}

static void __exit trips_exit(void)
{
}

module_init(trips_init);
module_exit(trips_exit);
MODULE_DESCRIPTION("Times round trips between two kernels");
MODULE_LICENSE("GPL");
