/* Preloaded, this caps SO_SNDBUF as a net.core.wmem_max of WMEM_MAX would. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	static const int cap = WMEM_MAX;

	if (level == SOL_SOCKET && name == SO_SNDBUF && *(const int *)value > cap)
		value = &cap;
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}
