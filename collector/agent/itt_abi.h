/* The structures that an ITT host shares with a collector, as far as the agent reads them.
 * A test holds these declarations to Intel's headers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define ITT_HOST_MAGIC "\xED\xAB\xAB\xEC\x0D\xEE\xDA\x30"

struct itt_function_slot {
    const char *name; /* NULL ends the list */
    void **pointer;
    void *before_handshake;
    void *when_unserved;
    int group;
};

/* A host makes domains, strings and counters itself before the handshake, and keeps passing them
 * afterwards. Ours have the same layout, so that both kinds are read alike. */
struct itt_domain {
    volatile int enabled;
    const char *name;
    void *wide_name;
    int spare_number;
    void *spare_pointer;
    struct itt_domain *next;
};

struct itt_string {
    const char *text;
    void *wide_text;
    int spare_number;
    /* Zero from the host, and left to the collector. */
    _Atomic(struct counter *) counter;
    struct itt_string *next;
};

struct itt_counter {
    const char *name;
    void *wide_name;
    const char *domain;
    void *wide_domain;
    int type;
    /* Zero from the host, unlike the two spare fields, which it does not initialise. */
    _Atomic(struct counter *) counter;
    int spare_number;
    void *spare_pointer;
    struct itt_counter *next;
};

/* The prefix that all builds have in common. */
struct itt_host {
    unsigned char magic[8];
    unsigned long version[3];
    long initialisation[3];
    pthread_mutex_t mutex;
    void *library;
    void *error_handler;
    void *library_path;
    struct itt_function_slot *functions;
    void *next;
    void *threads;
    struct itt_domain *domains;
    struct itt_string *strings;
    int state;
    struct itt_counter *counters; /* only in builds that have typed counters */
};

struct itt_section {
    const char *name;
    int type;
    size_t flags;
    uintptr_t start;
    size_t size;
    size_t file_offset;
};

struct itt_module {
    unsigned version;
    uint64_t id[3];
    int type;
    const char *name;
    void *image;
    size_t image_size;
    struct itt_section *sections;
    size_t section_count;
};
