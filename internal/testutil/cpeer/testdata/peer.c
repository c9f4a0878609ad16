/*
 * A member of a process group, on libcpg. Usage: peer NAME_IN_HEX
 *
 * Commands, one a line on stdin, are carried out in order:
 *
 *   send SIZE SEED COUNT   COUNT messages, made from SEED, SEED + 1, ...
 *   leave
 *
 * At the end of its input it exits, without leaving. Reports go to stdout:
 *
 *   self NODE PID                      once its own join was delivered
 *   message NODE PID SIZE CRC32
 *   members N N N {NODE PID REASON}    the members, the joined and the left
 *   done                               after each command
 *
 * A failure goes to stderr, and the exit status is 1.
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include <corosync/cpg.h>

static cpg_handle_t handle;
static struct cpg_name group;
static unsigned int self_node;
static int event_fd, in_group;
static uint32_t crc_table[256];

static void die(const char *what, const char *why)
{
	fflush(stdout);
	fprintf(stderr, "%s: %s\n", what, why);
	exit(1);
}

static void check(const char *what, cs_error_t err)
{
	char why[32];

	if (err == CS_OK)
		return;
	snprintf(why, sizeof why, "cs_error_t %d", err);
	die(what, why);
}

static int transient(cs_error_t err)
{
	return err == CS_ERR_TRY_AGAIN || err == CS_ERR_INTERRUPT;
}

static void make_crc_table(void)
{
	for (uint32_t i = 0; i < 256; i++) {
		uint32_t c = i;

		for (int bit = 0; bit < 8; bit++)
			c = c & 1 ? c >> 1 ^ 0xedb88320 : c >> 1;
		crc_table[i] = c;
	}
}

static uint32_t checksum(const uint8_t *data, size_t size)
{
	uint32_t c = 0xffffffff;

	for (size_t i = 0; i < size; i++)
		c = crc_table[(c ^ data[i]) & 0xff] ^ c >> 8;
	return ~c;
}

/* The same bytes as Payload in the Go package. */
static void fill(uint8_t *data, size_t size, uint32_t seed)
{
	uint32_t x = seed;

	for (size_t i = 0; i < size; i++) {
		if (i < 4) {
			data[i] = seed >> 8 * i;
		} else {
			x = x * 1664525 + 1013904223;
			data[i] = x >> 24;
		}
	}
}

static void on_message(cpg_handle_t h, const struct cpg_name *name,
		       uint32_t node, uint32_t pid, void *data, size_t size)
{
	printf("message %" PRIu32 " %" PRIu32 " %zu %" PRIu32 "\n",
	       node, pid, size, checksum(data, size));
}

/* Prints a list, and tells whether this process is in it. */
static int print_list(const struct cpg_address *list, size_t n)
{
	int found = 0;

	for (size_t i = 0; i < n; i++) {
		printf(" %" PRIu32 " %" PRIu32 " %" PRIu32, list[i].nodeid, list[i].pid, list[i].reason);
		found |= list[i].nodeid == self_node && list[i].pid == (uint32_t)getpid();
	}
	return found;
}

static void on_members(cpg_handle_t h, const struct cpg_name *name,
		       const struct cpg_address *members, size_t n_members,
		       const struct cpg_address *left, size_t n_left,
		       const struct cpg_address *joined, size_t n_joined)
{
	printf("members %zu %zu %zu", n_members, n_joined, n_left);
	in_group = print_list(members, n_members);
	print_list(joined, n_joined);
	print_list(left, n_left);
	putchar('\n');
}

/*
 * Waits for events, and for input too if input_fd is not -1, and reports the
 * events. Tells whether there is input.
 */
static int dispatch(int input_fd, int timeout_ms)
{
	struct pollfd fds[] = { { event_fd, POLLIN, 0 }, { input_fd, POLLIN, 0 } };

	fflush(stdout);
	if (poll(fds, 2, timeout_ms) < 0 && errno != EINTR)
		die("poll", strerror(errno));
	if (fds[0].revents) {
		cs_error_t err = cpg_dispatch(handle, CS_DISPATCH_ALL);

		if (!transient(err))
			check("cpg_dispatch", err);
		if (fds[0].revents & (POLLHUP | POLLERR))
			die("cpg_dispatch", "the daemon hung up");
	}
	return fds[1].revents != 0;
}

/* Repeats a call while the daemon is busy, and takes events meanwhile. */
#define RETRY(call)                                 \
	do {                                        \
		cs_error_t err;                     \
		while (transient(err = (call)))     \
			dispatch(-1, 1);            \
		check(#call, err);                  \
	} while (0)

static void send_messages(size_t size, uint32_t seed, uint32_t count)
{
	struct iovec iov = { malloc(size + 1), size };

	if (!iov.iov_base)
		die("malloc", strerror(errno));
	for (uint32_t i = 0; i < count; i++) {
		fill(iov.iov_base, size, seed + i);
		RETRY(cpg_mcast_joined(handle, CPG_TYPE_AGREED, &iov, 1));
		dispatch(-1, 0);
	}
	free(iov.iov_base);
}

static void join(const char *hex)
{
	cpg_callbacks_t callbacks = { on_message, on_members };
	cs_error_t started;

	if (strlen(hex) > 2 * sizeof group.value)
		die("group name", "too long");
	for (; hex[0] && hex[1]; hex += 2)
		if (sscanf(hex, "%2hhx", (unsigned char *)&group.value[group.length++]) != 1)
			die("group name", "not hexadecimal");

	while (transient(started = cpg_initialize(&handle, &callbacks)))
		usleep(10000);
	check("cpg_initialize", started);
	check("cpg_fd_get", cpg_fd_get(handle, &event_fd));
	RETRY(cpg_local_get(handle, &self_node));
	RETRY(cpg_join(handle, &group));
	while (!in_group)
		dispatch(-1, -1);
	printf("self %u %d\n", self_node, (int)getpid());
}

static void leave(void)
{
	RETRY(cpg_leave(handle, &group));
	while (in_group)
		dispatch(-1, -1);
}

int main(int argc, char **argv)
{
	char line[128];

	if (argc != 2)
		die("usage", "peer NAME_IN_HEX");
	/* Unbuffered, so that poll knows of every command not yet read. */
	setvbuf(stdin, NULL, _IONBF, 0);
	make_crc_table();
	join(argv[1]);

	for (;;) {
		size_t size;
		uint32_t seed, count;

		if (!dispatch(STDIN_FILENO, -1))
			continue;
		if (!fgets(line, sizeof line, stdin))
			return 0;
		if (sscanf(line, "send %zu %" SCNu32 " %" SCNu32, &size, &seed, &count) == 3)
			send_messages(size, seed, count);
		else if (strcmp(line, "leave\n") == 0)
			leave();
		else
			die("unknown command", line);
		puts("done");
	}
}
