/* Shows a title in `ps` as servers do: it copies its environment, then writes over the original.
 * With the argument "cleared" it also drops every variable, like an nginx worker. */
#include "../common.h"

extern char **environ;

int main(int argc, char **argv) {
    char *end = NULL;
    for (char **entry = environ; *entry; entry++) {
        end = *entry + strlen(*entry);
        *entry = strdup(*entry);
    }
    if (argc > 1 && strcmp(argv[1], "cleared") == 0) environ[0] = NULL;
    memset(argv[0], 0, (size_t)(end - argv[0]));
    strcpy(argv[0], "titled: worker (idle)");
    checkpoint("titled");
    return 0;
}
