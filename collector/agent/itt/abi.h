/* The structures of Intel's ITT interface, as far as the agent reads them.
 *
 * A program or library that uses ITT, called a host, links a stub from Intel, the static part.
 * Every ITT call goes through a function pointer in that stub. At the first call the stub loads a
 * collector, which is this agent, and hands it the list of pointers to fill in. That is the
 * handshake.
 *
 * A test checks these declarations against Intel's headers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define ITT_HOST_MAGIC "\xED\xAB\xAB\xEC\x0D\xEE\xDA\x30"

/* One ITT call in the static part's list. */
struct itt_function_slot {
    const char *name; /* NULL ends the list */
    void **pointer;
    void *before_handshake;
    void *when_unserved;
    int group;
};

/* Before the handshake, the static part makes domains, strings and counters itself, and the host
 * keeps passing those afterwards. The ones that the agent makes have the same layout, so that both
 * kinds can be read alike. */
struct itt_domain {
    volatile int enabled;
    const char *name;
    void *wide_name;
    _Atomic uint32_t number; /* see names.h */
    void *spare_pointer;
    struct itt_domain *next;
};

struct itt_string {
    const char *text;
    void *wide_text;
    /* ITT reserves these two fields for the collector, and the static part sets them to 0. */
    _Atomic uint32_t number;
    _Atomic(struct counter *) counter;
    struct itt_string *next;
};

struct itt_counter {
    const char *name;
    void *wide_name;
    const char *domain;
    void *wide_domain;
    int type;
    /* The agent uses this field because the static part sets it to 0. It leaves the two spare
     * fields uninitialised. */
    _Atomic(struct counter *) counter;
    int spare_number;
    void *spare_pointer;
    struct itt_counter *next;
};

struct itt_id {
    uint64_t words[3];
};

struct itt_histogram {
    const struct itt_domain *domain;
    const char *name;
    void *wide_name;
    int x_type, y_type;
    int spare_number;
    void *spare_pointer;
    struct itt_histogram *next;
};

/* A fact about a counter, such as its unit or its device. */
struct itt_context {
    int type;
    const void *value;
};

/* A context that was bound before the handshake. */
struct itt_early_context {
    struct itt_counter *counter;
    int type;
    const char *text;
    void *wide_text;
    uint64_t number;
    int spare_number;
    void *spare_pointer;
    struct itt_early_context *next;
};

struct itt_clock_info {
    uint64_t frequency, base;
};

struct itt_clock {
    struct itt_clock_info info;
    void (*describe)(struct itt_clock_info *info, void *data);
    void *data;
    int spare_number;
    void *spare_pointer;
    struct itt_clock *next;
};

/* The static part's own state. Its versions differ in length, but all begin like this. */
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
    unsigned processor_trace;
    void *histograms;
    struct itt_early_context *contexts; /* only in builds that can bind one */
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
