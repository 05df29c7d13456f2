/* Scenarios for ITT's tasks, frames, regions, events, waits, markers, metadata and histograms. */
#define INTEL_ITTNOTIFY_API_PRIVATE /* for the overlapped _ex calls */
#include <ittnotify.h>
#include <legacy/ittnotify.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "../common.h"

#define NAMED(text) __itt_string_handle_create(text)
#define BEGIN(text) __itt_task_begin(app, __itt_null, __itt_null, NAMED(text))
#define END() __itt_task_end(app)
#define ID(number) ((__itt_id){number, 0, 0})

static __itt_domain *app, *library;
static long repeats;
static void *volatile kept;

/* These domains are created before Intel's static part has loaded the agent. */
__attribute__((constructor)) static void make_domains(void) {
    app = __itt_domain_create("app");
    library = __itt_domain_create("library");
}

static void microseconds(__itt_clock_info *info, void *frequency) {
    *info = (__itt_clock_info){*(unsigned long long *)frequency, 1000};
}

KEEP static void by_function(void) { kept = used(malloc(77)); }

static void *end_elsewhere(void *unused) {
    __itt_task_end_overlapped(app, ID(2));
    return unused;
}

static void tasks(NO_ARGUMENTS) {
    static unsigned long long frequency = 1000000;
    __itt_clock_domain *clock = __itt_clock_domain_create(microseconds, &frequency);
    BEGIN("outer");
    for (int i = 0; i < 3; i++) BEGIN("inner"), usleep(2000), END();
    END();
    __itt_task_begin_fn(app, __itt_null, __itt_null, by_function);
    by_function();
    END();
    __itt_task_begin_fn_ex(app, clock, 5000, __itt_null, __itt_null, by_function);
    __itt_task_end_ex(app, clock, 5000 + 2000000);
    __itt_task_begin_ex(app, clock, 1000, __itt_null, __itt_null, NAMED("minutes"));
    __itt_clock_domain_reset();
    __itt_task_end_ex(app, clock, 1000 + 120000000);
    frequency = 10000000000;
    __itt_clock_domain_reset();
    __itt_task_begin_overlapped_ex(app, clock, 1000, ID(9), __itt_null, NAMED("brief"));
    __itt_task_end_overlapped_ex(app, clock, 3000, ID(9));
    __itt_task_begin_overlapped(app, ID(1), __itt_null, NAMED("first"));
    __itt_task_begin_overlapped(app, ID(2), __itt_null, NAMED("second"));
    __itt_task_end_overlapped(app, ID(1));
    usleep(30000);
    in_threads(1, end_elsewhere);
    __itt_marker(app, __itt_null, NAMED("tick"), __itt_marker_scope_thread);
    __itt_marker_ex(app, clock, 2000, __itt_null, NAMED("tick"), __itt_marker_scope_global);
}

/* Times short tasks with its own clock readings, both just inside and just outside each task. It
 * prints both totals, between which the agent's must lie. */
static void short_tasks(NO_ARGUMENTS) {
    __itt_string_handle *name = NAMED("short");
    unsigned long long inside = 0, outside = 0;
    for (int i = 0; i < 20000; i++) {
        __itt_timestamp before = __itt_get_timestamp();
        __itt_task_begin(app, __itt_null, __itt_null, name);
        __itt_timestamp began = __itt_get_timestamp(), ended;
        while ((ended = __itt_get_timestamp()) - began < 10000) {}
        END();
        inside += ended - began, outside += __itt_get_timestamp() - before;
    }
    printf("%llu %llu\n", inside, outside);
}

static void other_kinds(NO_ARGUMENTS) {
    __itt_id id = ID(5);
    __itt_frame_begin_v3(app, NULL), __itt_frame_end_v3(app, NULL);
    __itt_frame_begin_v3(app, &id), __itt_frame_end_v3(app, &id);
    __itt_frame_begin_v3(app, &id), __itt_frame_end_v3(app, NULL);
    __itt_timestamp now = __itt_get_timestamp();
    __itt_frame_submit_v3(library, NULL, now - 16000000, now);
    __itt_frame_submit_v3(app, &id, now, __itt_timestamp_none);
    __itt_frame legacy = __itt_frame_create("legacy");
    __itt_frame_begin(legacy);
    __itt_frame_end(legacy);
    __itt_region_begin(app, id, __itt_null, NAMED("phase"));
    __itt_region_end(app, id);
    __itt_event event = __itt_event_create("loading and more", 7);
    CHECK(__itt_event_start(event) == 0 && __itt_event_start(event) == 0);
    CHECK(__itt_event_end(event) == 0 && __itt_event_end(event) == 0);
    CHECK(__itt_event_start(event + 1000) != 0);
}

/* Intel's manual allows an event to have no end, and a frame to end where the next one begins. */
static void without_ends(NO_ARGUMENTS) {
    __itt_event tick = __itt_event_create("tick", 4), around = __itt_event_create("around", 6);
    __itt_event_start(around);
    for (int i = 0; i < 5000; i++) __itt_event_start(tick);
    __itt_event_end(around);
    for (int i = 0; i < 50; i++) __itt_frame_begin_v3(app, NULL);
    __itt_frame_end_v3(app, NULL);
}

static void formats(NO_ARGUMENTS) {
    BEGIN("formats");
    __itt_formatted_metadata_add(app, NAMED("file %ls size %d"), L"w\u00efde", 3);
    __itt_formatted_metadata_add(app, NAMED("%-4lc|%5.3ls|%ls"), L'x', L"\u00e9\u00e9", NULL);
    __itt_formatted_metadata_add(app, NAMED("%*d %.2f %llx %hhd %c %.*s 100%%"), 4, -7, 0.5,
                                 1ULL << 40, 257, 'c', 2, "text");
    __itt_formatted_metadata_add(app, NAMED("%999d%999d"), 1, 2);
    __itt_formatted_metadata_add(app, NAMED("%2$d %1$d"), 1, 2);
    __itt_formatted_metadata_add(app, NAMED("%n and %"), &(int){0});
    END();
}

static void waits(NO_ARGUMENTS) {
    static int lock, old, older;
    __itt_sync_create(&lock, "mutex", "queue", __itt_attr_mutex);
    __itt_sync_prepare(&lock);
    usleep(20000);
    __itt_sync_acquired(&lock);
    __itt_sync_releasing(&lock);
    __itt_sync_acquired(&lock);
    __itt_sync_prepare(&lock);
    __itt_sync_cancel(&lock);
    __itt_sync_rename(&lock, "renamed");
    __itt_sync_prepare(&lock);
    usleep(300000);
    __itt_sync_prepare(&lock);
    __itt_sync_prepare(&lock);
    __itt_sync_acquired(&lock);
    __itt_sync_destroy(&lock);
    __itt_sync_prepare(&lock);
    __itt_sync_acquired(&lock);
    __itt_sync_set_name(&old, "barrier", NULL, __itt_attr_barrier);
    __itt_notify_sync_name(&older, "spinlock", 4, "older one", 5, 0);
    __itt_notify_sync_prepare(&old);
    __itt_notify_sync_prepare(&older);
    __itt_notify_sync_acquired(&old);
    __itt_notify_sync_cancel(&older);
}

static void *end_inside_a_task(void *unused) {
    BEGIN("abandoned");
    return unused;
}

static void *stray_end_then_allocate(void *unused) {
    END();
    by_function();
    return unused;
}

static void unbalanced(NO_ARGUMENTS) {
    END();
    __itt_task_end_overlapped(app, ID(1));
    __itt_frame_end_v3(app, NULL);
    for (int i = 0; i < 20; i++)
        in_threads(1, end_inside_a_task), in_threads(1, stray_end_then_allocate);
    __itt_task_begin_overlapped(app, ID(1), __itt_null, NAMED("reused id"));
    __itt_region_begin(app, ID(1), __itt_null, NAMED("twice"));
    __itt_region_begin(app, ID(1), __itt_null, NAMED("twice"));
    __itt_region_end(app, ID(1));
    BEGIN("around");
    __itt_task_begin(library, __itt_null, __itt_null, NAMED("never ends"));
    END();
    usleep(300000);
    __itt_task_begin_overlapped(app, ID(1), __itt_null, NAMED("reused id"));
    __itt_task_end_overlapped(app, ID(1));
    __itt_frame_submit_v3(app, NULL, 2000, 1000);
    BEGIN("later"), END();
}

static void forgotten_ends(char **arguments) {
    for (long i = 1; i <= atol(arguments[0]); i++) {
        BEGIN("forgotten");
        __itt_task_begin_overlapped(app, ID(2 * i), __itt_null, NAMED("forgotten"));
        BEGIN("whole"), END();
        __itt_task_begin_overlapped(app, ID(2 * i + 1), __itt_null, NAMED("whole"));
        __itt_task_end_overlapped(app, ID(2 * i + 1));
    }
}

static void many_open(NO_ARGUMENTS) {
    for (long i = 1; i <= 100000; i++)
        __itt_task_begin_overlapped(app, ID(i), __itt_null, NAMED("wide"));
    for (long i = 1; i <= 100000; i++) __itt_task_end_overlapped(app, ID(i));
    for (long i = 0; i < 10000; i++) BEGIN("deep");
    for (long i = 0; i < 10000; i++) END();
}

static pthread_barrier_t all_began;

static void *with_the_same_id(void *unused) {
    __itt_task_begin_overlapped(app, ID(1), __itt_null, NAMED("same id"));
    pthread_barrier_wait(&all_began);
    __itt_task_end_overlapped(app, ID(1));
    return unused;
}

static void look_alikes(NO_ARGUMENTS) {
    __itt_domain *domains[8];
    __itt_id id = ID(1);
    for (int i = 0; i < 8; i++) {
        domains[i] = __itt_domain_create((char[]){'a' + i, 0});
        __itt_frame_begin_v3(domains[i], &id);
        __itt_region_begin(domains[i], id, __itt_null, NAMED("region"));
    }
    for (int i = 0; i < 8; i++)
        __itt_region_end(domains[i], id), __itt_frame_end_v3(domains[i], &id);
    for (int type = __itt_metadata_u64; type <= __itt_metadata_double; type++)
        CHECK(__itt_histogram_create(app, "twin", 0, type));
    __itt_counter_inc(__itt_counter_create("twin", "app"));
    pthread_barrier_init(&all_began, NULL, 100);
    in_threads(100, with_the_same_id);
}

static void pauses(NO_ARGUMENTS) {
    BEGIN("outer");
    BEGIN("ends in a pause"), __itt_pause(), END();
    BEGIN("all in a pause"), END();
    __itt_marker(app, __itt_null, NAMED("all in a pause"), __itt_marker_scope_thread);
    BEGIN("begins in a pause"), __itt_resume(), END();
    usleep(20000);
    END();
    BEGIN("later"), END();
}

static void detachment(NO_ARGUMENTS) {
    BEGIN("before");
    __itt_enable_attach();
    __itt_detach();
    END();
    BEGIN("unseen");
    __itt_resume();
    by_function();
    END();
    BEGIN("later"), END();
}

static void in_handler(int number) { BEGIN("handler"), END(), (void)number; }

static void *busy_thread(void *number) {
    __itt_string_handle *name = NAMED("busy");
    static int lock;
    for (long i = 0; i < repeats; i++) {
        __itt_task_begin(app, __itt_null, __itt_null, name);
        /* Every thread uses the same ids. */
        __itt_task_begin_overlapped(library, ID(1 + i % 8), __itt_null, name);
        __itt_sync_create(&lock + (long)number, "lock", "busy", 0);
        __itt_sync_prepare(&lock + (long)number);
        __itt_sync_acquired(&lock + (long)number);
        free(used(malloc(16)));
        __itt_task_end_overlapped(library, ID(1 + i % 8));
        __itt_task_end(app);
    }
    return NULL;
}

static void busy(char **arguments) {
    repeats = atol(arguments[1]);
    BEGIN("handler"), END();
    signal(SIGPROF, in_handler);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    in_threads(atol(arguments[0]), busy_thread);
    checkpoint("done");
}

static void new_names(char **arguments) {
    char name[32];
    for (long i = 0; i < atol(arguments[0]); i++) {
        snprintf(name, sizeof name, "request %ld", i);
        BEGIN(name), by_function(), END();
    }
    checkpoint("done");
}

KEEP static void hold(int blocks) {
    for (int i = 0; i < blocks; i++) kept = used(malloc(1 << 16));
}

KEEP static void descend(unsigned path, int depth) {
    if (!depth)
        kept = used(malloc(1));
    else if (path & 1)
        descend(path >> 1, depth - 1), used(&path);
    else
        descend(path >> 1, depth - 1), used(&depth);
}

static void memory(NO_ARGUMENTS) {
    static const char *const names[] = {"load", "parse"};
    hold(100);
    BEGIN("request");
    for (volatile int i = 0; i < 2; i++) BEGIN(names[i]), hold(200 + 200 * i), END();
    hold(300);
    __itt_heap_record(__itt_heap_leaks);
    checkpoint("inside");
    END();
}

static void forks(NO_ARGUMENTS) {
    static int lock;
    __itt_sync_create(&lock, "mutex", "inherited", 0);
    BEGIN("parent"), END();
    if (fork() == 0) {
        BEGIN("child"), END();
        __itt_sync_prepare(&lock);
        __itt_sync_acquired(&lock);
        _exit(0);
    }
    wait(NULL);
}

static void statistics(NO_ARGUMENTS) {
    __itt_counter power = __itt_counter_create_v3(app, "power", __itt_metadata_double);
    __itt_histogram *sizes =
        __itt_histogram_create(app, "sizes", __itt_metadata_s32, __itt_metadata_u16);
    uint64_t most = 300;
    __itt_bind_context_metadata_to_counter(
        power, 2,
        (__itt_context_metadata[]){{__itt_context_units, "mW"}, {__itt_context_max_val, &most}});
    __itt_counter_set_value_v3(power, &(double){1.5});
    __itt_bind_context_metadata_to_counter(
        power, 2,
        (__itt_context_metadata[]){{__itt_context_units, "W"}, {__itt_context_device, "gpu0"}});
    __itt_histogram_submit(sizes, 3, (int32_t[]){8, -4, 16}, (uint16_t[]){1, 2, 60000});
    __itt_histogram_submit(sizes, 1, (int32_t[]){16}, (uint16_t[]){60000});
    __itt_histogram *loads = __itt_histogram_create(app, "loads", 0, __itt_metadata_float);
    __itt_histogram_submit(loads, 2, NULL, (float[]){0.5f, 2});
}

static void task_after_many_stacks(NO_ARGUMENTS) {
    for (unsigned path = 0; path < 20000; path++) descend(path, 15);
    BEGIN("late"), hold(3), END();
}

static void *named_worker(void *number) {
    if (number)
        __itt_thread_set_name("by ITT");
    else
        pthread_setname_np(pthread_self(), "by pthread");
    BEGIN("work"), END();
    return NULL;
}

static void timeline(NO_ARGUMENTS) {
    BEGIN("with \"metadata\"\n\xff");
    __itt_metadata_add(app, __itt_null, NAMED("shape"), __itt_metadata_s16, 2,
                       ((int16_t[]){3, -4}));
    __itt_metadata_str_add(app, __itt_null, NAMED("url"), "/a rather long path/to</script>",
                           (size_t)-1);
    __itt_metadata_add_with_scope(app, __itt_scope_task, NAMED("ratio"), __itt_metadata_double, 1,
                                  &(double){0.25});
    __itt_metadata_str_add_with_scope(app, __itt_scope_global, NAMED("build"), "release", 3);
    __itt_formatted_metadata_add(app, NAMED("%s=%d"), "rows", 12);
    __itt_formatted_metadata_add(app, NAMED("%.20000f"), 0.1);
    __itt_task_begin_overlapped(app, ID(1), __itt_null, NAMED("transfer"));
    __itt_formatted_metadata_add_overlapped(app, ID(1), NAMED("%d bytes"), 512);
    END();
    __itt_task_end_overlapped(app, ID(1));
    in_threads(2, named_worker);
    __itt_counter depth = __itt_counter_create("depth", "app"),
                  steps = __itt_counter_create("steps", "app");
    for (uint64_t value = 1; value <= 3; value++) __itt_counter_set_value(depth, &value);
    __itt_counter_inc_delta(steps, 7);
    hold(16);
    BEGIN("at the crash");
    checkpoint("written");
    raise(SIGKILL);
}

SCENARIOS(SCENARIO(tasks), SCENARIO(short_tasks), SCENARIO(other_kinds), SCENARIO(waits),
          SCENARIO(unbalanced), SCENARIO(forgotten_ends), SCENARIO(many_open),
          SCENARIO(look_alikes), SCENARIO(pauses), SCENARIO(detachment), SCENARIO(busy),
          SCENARIO(new_names), SCENARIO(memory), SCENARIO(task_after_many_stacks), SCENARIO(forks),
          SCENARIO(statistics), SCENARIO(timeline), SCENARIO(without_ends), SCENARIO(formats))
