/*
 * The daemon's side of two semaphores, for whichever C library this is built
 * with. They lie at offsets 0 and 64 of the file argv[1]. It prints the size of
 * a sem_t, and then answers each of argv[2] posts on the first with a post on
 * the second.
 */
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	char *shared = mmap(NULL, 128, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
	if (shared == MAP_FAILED)
		return 1;
	sem_t *in = (sem_t *)shared, *out = (sem_t *)(shared + 64);
	if (sem_init(in, 1, 0) != 0 || sem_init(out, 1, 0) != 0)
		return 1;
	printf("%zu\n", sizeof(sem_t));
	fflush(stdout);
	for (int left = atoi(argv[2]); left > 0; left--)
		if (sem_wait(in) != 0 || sem_post(out) != 0)
			return 1;
	return 0;
}
