/* Keeps a list of 80-byte blocks that fills as many MiB as its first argument says, loses 1,000
 * other blocks, and waits. With a second argument it first installs a seccomp filter that allows
 * everything, under which a scan has to copy its memory.
 *
 * A line of input makes it watch the clock. At the next line it prints the longest time, in
 * seconds, for which it was kept from running meanwhile. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

enum { BLOCK_BYTES = 80, CHUNK_BYTES = 96 };

static void *volatile head, *volatile latest;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    if (count > 2 && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow})))
        return 1;
    for (int i = 0; i < 1000; i++) latest = calloc(1, 200);
    latest = NULL;
    for (long i = 0; i < (atol(arguments[1]) << 20) / CHUNK_BYTES; i++) {
        void **block = calloc(1, BLOCK_BYTES);
        *block = head;
        head = block;
    }
    char line[8];
    while (fgets(line, sizeof line, stdin)) {
        double longest = 0;
        puts("watching");
        fflush(stdout);
        for (double before = now(), after; !poll(&(struct pollfd){0, POLLIN, 0}, 1, 1);
             before = after)
            if ((after = now()) - before > longest) longest = after - before;
        if (!fgets(line, sizeof line, stdin)) break;
        printf("%f\n", longest);
        fflush(stdout);
    }
}
