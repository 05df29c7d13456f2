// Keeps blocks that a library of the distribution allocates, many frames below the program's own.
#include <stdio.h>

int sqlite3_open(const char *path, void **database);

static void *database;

__attribute__((noinline)) static int open_store(void) {
    return sqlite3_open(":memory:", &database) + 1;
}

int main(void) {
    int status = open_store() - 1;
    puts("open");
    fflush(stdout);
    getchar();
    return status;
}
