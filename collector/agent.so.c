/* The agent's entry points, for when it is loaded as the library that INTEL_LIBITTNOTIFY64
 * names. The rest of the code that runs inside a target is in agent/.
 *
 * A program that uses ITT links a small "static part", which holds a function pointer for each
 * ITT call. At its first call, the static part loads this library and calls __itt_api_init,
 * which fills the pointers in. A program or library with its own static part is called a host. */
#include <string.h>

#include "agent/exit/hold.h"
#include "agent/heap/accesses.h"
#include "agent/itt/spellings.h"
#include "agent/modules/loader.h"
#include "agent/spans/trace.h"

/* Some hosts make no other call unless these two give an answer. */
static const char *itt_api_version(void) { return "itt-collector " ITT_COLLECTOR_VERSION; }
static uint64_t itt_get_timestamp(void) { return clock_ns(CLOCK_MONOTONIC); }

#define SERVE(call) {"__itt_" #call, itt_##call}
#define SERVE_SPELLINGS(result, call, parameters, arguments)                                       \
    {"__itt_" #call "A", __itt_##call##A}, {"__itt_" #call "W", __itt_##call##W},

struct served_call {
    const char *name;
    void *function;
};

static const struct served_call served[] = {
    ITT_SPELLINGS(SERVE_SPELLINGS) SERVE(api_version),
    SERVE(get_timestamp),
    SERVE(domain_create),
    SERVE(string_handle_create),
    SERVE(heap_function_create),
    SERVE(heap_allocate_begin),
    SERVE(heap_allocate_end),
    SERVE(heap_free_begin),
    SERVE(heap_free_end),
    SERVE(heap_reallocate_begin),
    SERVE(heap_reallocate_end),
    SERVE(heap_reset_detection),
    SERVE(heap_record),
    SERVE(heap_record_memory_growth_begin),
    SERVE(heap_record_memory_growth_end),
    SERVE(heap_internal_access_begin),
    SERVE(heap_internal_access_end),
    {"__itt_memory_read", itt_memory_access},
    {"__itt_memory_write", itt_memory_access},
    {"__itt_memory_update", itt_memory_access},
    SERVE(counter_create),
    SERVE(counter_create_typed),
    SERVE(counter_create_v3),
    SERVE(counter_destroy),
    SERVE(counter_inc),
    SERVE(counter_inc_delta),
    SERVE(counter_dec),
    SERVE(counter_dec_delta),
    SERVE(counter_inc_v3),
    SERVE(counter_inc_delta_v3),
    SERVE(counter_dec_v3),
    SERVE(counter_dec_delta_v3),
    SERVE(counter_set_value),
    SERVE(counter_set_value_ex),
    {"__itt_counter_set_value_v3", itt_counter_set_value},
    SERVE(task_begin),
    SERVE(task_begin_fn),
    SERVE(task_begin_ex),
    SERVE(task_begin_fn_ex),
    SERVE(task_end),
    SERVE(task_end_ex),
    SERVE(task_begin_overlapped),
    SERVE(task_begin_overlapped_ex),
    SERVE(task_end_overlapped),
    SERVE(task_end_overlapped_ex),
    SERVE(region_begin),
    SERVE(region_end),
    SERVE(frame_begin_v3),
    SERVE(frame_end_v3),
    SERVE(frame_submit_v3),
    SERVE(frame_begin),
    SERVE(frame_end),
    SERVE(marker),
    SERVE(marker_ex),
    SERVE(event_create),
    SERVE(event_start),
    SERVE(event_end),
    SERVE(clock_domain_create),
    SERVE(clock_domain_reset),
    SERVE(sync_create),
    SERVE(sync_rename),
    SERVE(sync_destroy),
    SERVE(sync_prepare),
    SERVE(sync_acquired),
    SERVE(sync_cancel),
    SERVE(notify_sync_name),
    SERVE(histogram_create),
    SERVE(histogram_submit),
    SERVE(bind_context_metadata_to_counter),
    {"__itt_frame_create", itt_domain_create},
    {"__itt_sync_set_name", itt_sync_create},
    {"__itt_notify_sync_prepare", itt_sync_prepare},
    {"__itt_notify_sync_acquired", itt_sync_acquired},
    {"__itt_notify_sync_cancel", itt_sync_cancel},
    SERVE(module_load),
    SERVE(module_unload),
    SERVE(module_load_with_sections),
    SERVE(module_unload_with_sections),
    SERVE(pause),
    SERVE(resume),
    SERVE(pause_scoped),
    SERVE(resume_scoped),
    SERVE(detach),
    SERVE(enable_attach),
    SERVE(thread_set_name),
    SERVE(thread_ignore),
    SERVE(thr_name_set),
    {"__itt_thr_ignore", itt_thread_ignore},
    SERVE(av_save),
};

static const struct served_call served_for_trace[] = {
    SERVE(metadata_add),
    SERVE(metadata_str_add),
    SERVE(metadata_add_with_scope),
    SERVE(metadata_str_add_with_scope),
    SERVE(formatted_metadata_add),
    SERVE(formatted_metadata_add_overlapped),
};

static void *served_function(const char *name) {
    for (size_t i = 0; i < LENGTH(served); i++)
        if (strcmp(served[i].name, name) == 0) return served[i].function;
    for (size_t i = 0; settings.traces && i < LENGTH(served_for_trace); i++)
        if (strcmp(served_for_trace[i].name, name) == 0) return served_for_trace[i].function;
    return NULL;
}

/* The handshake. Each static part in the process calls this once, from any thread, while it
 * holds its own mutex. `groups` says which groups of calls it wants served. That is ignored,
 * because hosts also make calls outside those groups. */
EXPORT void __itt_api_init(struct itt_host *host, int groups UNUSED) {
    if (!host || memcmp(host->magic, ITT_HOST_MAGIC, sizeof host->magic) != 0) return;
    /* When preloaded, a host's constructor can run before ours. */
    session_prepare();
    add_relaxed(&trace_handshakes, 1);
    bool lists_counters = false, lists_contexts = false;
    for (struct itt_function_slot *slot = host->functions; slot && slot->name; slot++) {
        void *function = served_function(slot->name);
        if (function == itt_counter_create_typed) lists_counters = true;
        if (function == itt_bind_context_metadata_to_counter) lists_contexts = true;
        /* The host's other threads read this pointer without a lock, so it must be stored in one
         * piece. */
        __atomic_store_n(slot->pointer, function ?: slot->when_unserved, __ATOMIC_RELAXED);
    }
    loader_rescan(true);
    if (lists_counters) itt_adopt_counters(host->counters);
    if (lists_contexts) itt_adopt_contexts(host->contexts);
}

__attribute__((constructor)) static void on_load(void) {
    if (attached_environment) return; /* `attach` starts the agent in a later step */
    session_prepare();
    hold_prepare();
    /* Make the segment at once. `check` needs it to tell an exec from a death, and a program
     * that had no events from one that never ran. */
    if (settings.announces) loader_rescan(true);
}

/* Notes in the segment that the process reached exit(). Nothing is torn down, since other
 * destructors and other threads go on calling the agent after this. */
__attribute__((destructor)) static void on_exit_begun(void) {
    struct session *session = session_enter(false);
    if (!session) return;
    loader_rescan(false);
    accesses_publish_live_blocks();
    uint16_t cpu;
    uint64_t stamp = clock_stamp_on(&cpu);
    store_relaxed(&session->segment.header->exit_cpu, cpu);
    store_relaxed(&session->segment.header->exit_stamp, stamp);
    session_leave();
}
