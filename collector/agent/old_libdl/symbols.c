/* Stands in for libdl.so.2 when the agent is linked, and is never installed or run.
 *
 * glibc 2.34 moved these functions into libc under a new version, so an agent linked against that
 * would not load on an older one. Linked against this, it asks for the first version in libdl,
 * which every glibc provides. */
void dladdr(void) {}
void dladdr1(void) {}
void dlerror(void) {}
void dlsym(void) {}
