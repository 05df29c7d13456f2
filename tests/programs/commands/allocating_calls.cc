/* Loses one block from each of several allocating functions, for rules that name the function. */
#include "../common.h"

KEEP static void by_realloc() { used(realloc(used(malloc(8)), 600)); }
KEEP static void by_array_new() { used(new char[70]); }
KEEP static void by_new() { used(new long); }
KEEP static void by_calloc() { used(calloc(1, 5)); }

int main() { by_realloc(), by_array_new(), by_new(), by_calloc(); }
