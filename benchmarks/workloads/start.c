/* A program that allocates once and ends. */
#include <stdlib.h>

int main(void) {
    void *volatile block = malloc(100);
    free(block);
    return 0;
}
