/* A server whose worker becomes the user that the argument names. */
#include <sys/wait.h>

#include "../common.h"

int main(int count, char **arguments) {
    CHECK(count == 2 && used(malloc(10)));
    if (fork()) return wait(NULL) < 0;
    CHECK(setuid((uid_t)atoi(arguments[1])) == 0 && used(malloc(20)));
    checkpoint("working");
}
