#include "moments.h"

#include "../handles.h"

struct program_clock {
    struct itt_clock handle;
    _Atomic uint64_t frequency, offset_ns;
    _Atomic uint32_t resets_seen;
};

static _Atomic uint32_t resets;

static uint64_t ticks_as_ns(uint64_t ticks, uint64_t frequency) {
    uint64_t whole = ticks / frequency, rest = ticks % frequency;
    return whole * 1000000000 + (uint64_t)((double)rest * 1e9 / (double)frequency + 0.5);
}

/* Asks the program for its clock's frequency and present value, and relates that to our clock. */
static void calibrate(struct program_clock *clock, struct itt_clock_info *info) {
    store_relaxed(&clock->resets_seen, load_relaxed(&resets));
    if (clock->handle.describe) clock->handle.describe(info, clock->handle.data);
    if (!info->frequency) return;
    store_relaxed(&clock->offset_ns,
                  clock_ns(CLOCK_MONOTONIC) - ticks_as_ns(info->base, info->frequency));
    store_relaxed(&clock->frequency, info->frequency);
}

struct itt_clock *itt_clock_domain_create(void (*describe)(struct itt_clock_info *, void *),
                                          void *data) {
    static struct program_clock without_memory;
    struct program_clock *clock = handle_take(sizeof *clock);
    if (!clock) return &without_memory.handle;
    clock->handle = (struct itt_clock){.describe = describe, .data = data};
    calibrate(clock, &clock->handle.info);
    return &clock->handle;
}

/* A reset tells us to ask every clock again. That is put off until each is next used, because its
 * function may be in a plugin that has been unloaded. */
void itt_clock_domain_reset(void) { add_relaxed(&resets, 1); }

struct moment moment_on(struct itt_clock *handle, uint64_t ticks) {
    struct program_clock *clock = (struct program_clock *)handle;
    if (!clock) return ticks ? (struct moment){ticks, NULL} : NOW;
    if (load_relaxed(&clock->resets_seen) != load_relaxed(&resets))
        calibrate(clock, &(struct itt_clock_info){0});
    return load_relaxed(&clock->frequency) ? (struct moment){ticks, clock} : NOW;
}

uint64_t moment_ns(struct moment moment) {
    if (!moment.clock) return moment.ticks;
    return ticks_as_ns(moment.ticks, load_relaxed(&moment.clock->frequency)) +
           load_relaxed(&moment.clock->offset_ns);
}

/* Two moments on the same clock are subtracted in its ticks, so that a calibration between them
 * does not change the duration. */
uint64_t ns_between_foreign(struct moment start, struct moment end) {
    if (start.clock != end.clock) return moment_ns(end) - moment_ns(start);
    if (end.ticks < start.ticks) return UINT64_MAX;
    return ticks_as_ns(end.ticks - start.ticks, load_relaxed(&start.clock->frequency));
}
