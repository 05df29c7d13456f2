/* Keeps a list of as many 80-byte blocks as its argument says, and loses 2,300,000 bytes in lists
 * and cycles. Two more threads allocate and free all the while, and still run at its exit. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHURNED_BLOCKS = 4096, CALLS_PER_NAP = 2000 };

struct node {
    struct node *volatile next;
};

static struct node *volatile kept;

__attribute__((noinline)) static struct node *prepend(struct node *rest, size_t size) {
    struct node *node = calloc(1, size);
    node->next = rest;
    return node;
}

__attribute__((noinline)) static void lose_list(void) {
    struct node *head = NULL;
    for (int i = 0; i < 100; i++) head = prepend(head, 200);
}

__attribute__((noinline)) static void lose_cycle(void) {
    struct node *first = prepend(NULL, 300);
    first->next = prepend(first, 300);
}

static void *churn(void *seed) {
    void *volatile blocks[CHURNED_BLOCKS] = {0};
    unsigned state = (unsigned)(size_t)seed;
    for (long calls = 0;; calls++) {
        unsigned random = (unsigned)rand_r(&state), place = random % CHURNED_BLOCKS;
        free(blocks[place]);
        blocks[place] = malloc(16 + random / CHURNED_BLOCKS % 1024);
        if (calls % CALLS_PER_NAP == 0) usleep(1000);
    }
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    for (size_t seed = 1; seed <= 2; seed++) pthread_create(&thread, NULL, churn, (void *)seed);
    for (long left = count > 1 ? atol(arguments[1]) : 0; left > 0; left--) kept = prepend(kept, 80);
    for (int i = 0; i < 100; i++) lose_list();
    for (int i = 0; i < 500; i++) lose_cycle();
}
