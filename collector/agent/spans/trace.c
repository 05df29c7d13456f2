#include "trace.h"

#include <string.h>
#include <sys/prctl.h>

#include "spans.h"

enum { LANE_SHIFT = 48 };

_Atomic uint32_t trace_handshakes;

/* An event has no room for text, so the text follows it in further events. */
static void publish_with_text(struct lane *lane, struct event event, const char *text,
                              size_t size) {
    event.site = (uint32_t)size;
    lane_publish(lane, event);
    for (size_t at = 0; at < size; at += TRACE_TEXT_BYTES) {
        uint64_t words[TRACE_TEXT_BYTES / sizeof(uint64_t)] = {0};
        memcpy(words, text + at, size - at < sizeof words ? size - at : sizeof words);
        lane_publish(
            lane, (struct event){.kind = EVENT_TRACE_TEXT, .address = words[0], .value = words[1]});
    }
}

/* Sends the thread's id and name before its first event. */
static void introduce_thread(struct writer *writer) {
    if (writer->is_in_trace) return;
    writer->is_in_trace = true;
    char name[16] = "";
    sys(prctl, PR_GET_NAME, name);
    struct event event = {.kind = EVENT_TRACE_THREAD, .address = (uint64_t)sys(gettid)};
    publish_with_text(&writer->lane, event, name, strnlen(name, sizeof name));
}

uint64_t trace_begin(struct writer *writer, uint32_t span, uint64_t ns) {
    introduce_thread(writer);
    writer->spans->handshakes = load_relaxed(&trace_handshakes);
    uint64_t token = (uint64_t)writer->lane.id << LANE_SHIFT | ++writer->spans->tokens;
    lane_publish(
        &writer->lane,
        (struct event){.kind = EVENT_TRACE_BEGIN, .address = token, .value = ns, .site = span});
    return token;
}

void trace_end(struct writer *writer, uint64_t token, uint64_t duration_ns, enum ending ending) {
    lane_publish(&writer->lane, (struct event){.kind = EVENT_TRACE_END,
                                               .address = token,
                                               .value = duration_ns,
                                               .heap = ending});
}

void trace_counter(struct writer *writer, uint32_t counter, uint64_t bits) {
    lane_publish(&writer->lane, (struct event){.kind = EVENT_TRACE_COUNTER,
                                               .address = clock_ns(CLOCK_MONOTONIC),
                                               .value = bits,
                                               .site = counter});
}

void trace_metadata(struct writer *writer, uint64_t token, int type, const char *key_and_value,
                    size_t size) {
    introduce_thread(writer);
    struct event event = {.kind = EVENT_TRACE_METADATA,
                          .address = token,
                          .value = clock_ns(CLOCK_MONOTONIC),
                          .heap = (uint8_t)type};
    publish_with_text(&writer->lane, event, key_and_value, size);
}
