/* A library that takes SIZE bytes of the spare static TLS, which the loader keeps for libraries
 * that are loaded with dlopen. */
static _Thread_local char room[SIZE] __attribute__((tls_model("initial-exec"), aligned(8)));

char *use_room(void) { return room; }
