/*
 * The libcpg side of the benchmark. Usage: libcpg WORK SIZE SECONDS WINDOW NAP
 * It prints: count, seconds, CPU seconds, median and 99th percentile in seconds.
 *
 * "rate" sends from one thread, up to 64 messages between two dispatches and
 * with at most WINDOW on their way, and sleeps when it cannot send: in poll, or
 * for NAP microseconds if that is not 0.
 */
#include <corosync/cpg.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define MAX_SAMPLES (1 << 22)

static long delivered;
static int joined;

static void on_message(cpg_handle_t h, const struct cpg_name *group, uint32_t node, uint32_t pid, void *data, size_t size)
{
	delivered++;
}

static void on_members(cpg_handle_t h, const struct cpg_name *group, const struct cpg_address *members, size_t n_members,
		       const struct cpg_address *left, size_t n_left, const struct cpg_address *came, size_t n_came)
{
	joined = 1;
}

static void must(cs_error_t err, const char *what)
{
	if (err != CS_OK) {
		fprintf(stderr, "%s: error %d\n", what, err);
		exit(1);
	}
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static double cpu(void)
{
	struct rusage u;
	getrusage(RUSAGE_SELF, &u);
	return u.ru_utime.tv_sec + u.ru_stime.tv_sec + (u.ru_utime.tv_usec + u.ru_stime.tv_usec) / 1e6;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void rate(cpg_handle_t h, struct iovec *message, double end, long window, long nap)
{
	struct pollfd events = { .events = POLLIN };
	must(cpg_fd_get(h, &events.fd), "fd");
	long sent = 0;
	for (int sending = 1; sending || delivered < sent; sending = now() < end) {
		int burst = 0;
		for (; sending && burst < 64 && sent - delivered < window; burst++, sent++) {
			cs_error_t err = cpg_mcast_joined(h, CPG_TYPE_AGREED, message, 1);
			if (err == CS_ERR_TRY_AGAIN)
				break;
			must(err, "mcast");
		}
		if (burst == 0 && nap > 0)
			usleep(nap);
		else if (burst == 0)
			poll(&events, 1, 1);
		must(cpg_dispatch(h, CS_DISPATCH_ALL), "dispatch");
	}
}

int main(int argc, char **argv)
{
	if (argc != 6)
		return 2;
	struct iovec message = { calloc(1, atol(argv[2])), atol(argv[2]) };
	struct cpg_name group = { 5, "bench" };
	cpg_callbacks_t callbacks = { on_message, on_members };
	cpg_handle_t h;
	must(cpg_initialize(&h, &callbacks), "initialize");
	must(cpg_join(h, &group), "join");
	while (!joined)
		must(cpg_dispatch(h, CS_DISPATCH_ONE), "dispatch");

	double *samples = calloc(MAX_SAMPLES, sizeof *samples);
	long n = 0;
	int echo = strcmp(argv[1], "echo") == 0;
	double cpu_before = cpu(), start = now(), end = start + atof(argv[3]);
	if (strcmp(argv[1], "rate") == 0) {
		rate(h, &message, end, atol(argv[4]), atol(argv[5]));
	} else {
		for (double t = start; t < end && n < MAX_SAMPLES; n++) {
			unsigned int node;
			must(echo ? cpg_mcast_joined(h, CPG_TYPE_AGREED, &message, 1) : cpg_local_get(h, &node), "request");
			while (echo && delivered == n)
				must(cpg_dispatch(h, CS_DISPATCH_ONE), "dispatch");
			double done = now();
			samples[n] = done - t;
			t = done;
		}
	}
	double seconds = now() - start, used = cpu() - cpu_before;
	qsort(samples, n, sizeof *samples, ascending);
	printf("%ld %.9f %.9f %.9f %.9f\n", n ? n : delivered, seconds, used, samples[n / 2], samples[n * 99 / 100]);
	return 0;
}
