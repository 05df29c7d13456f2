/* A library that a program opens after the agent has been attached. */
#include "../common.h"

void leak_in_plugin(size_t size) { used(malloc(size)); }
