/* Takes SIZE bytes of the static TLS that the loader keeps spare for late libraries. */
static _Thread_local char room[SIZE] __attribute__((tls_model("initial-exec"), aligned(8)));

char *use_room(void) { return room; }
