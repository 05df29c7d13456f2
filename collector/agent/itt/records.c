/* ITT's leak and growth records, which list the blocks that are live at the moment of the call.
 *
 * The agent only sends an event, stamped like the heap's own. The daemon applies events in order,
 * so it finds exactly the blocks of that moment, however late it reads them. */
#include "../stacks/sites.h"
#include "calls.h"

static void mark(enum event_kind kind, unsigned mask, const struct caller *caller) {
    mask &= (1u << RECORD_KINDS) - 1;
    struct session *session = mask ? session_enter(true) : NULL;
    if (!session) return;
    struct segment_header *header = session->segment.header;
    for (int record = 0; kind == EVENT_RECORD && record < RECORD_KINDS; record++)
        add_relaxed(&header->records[record], mask >> record & 1);
    unsigned skipped = kind == EVENT_RESET ? atomic_fetch_and(&session->skipped_since, ~mask)
                                           : load_relaxed(&session->skipped_since);
    struct writer *writer = writer_enter(session);
    if (writer) {
        uint32_t site = caller ? site_of(writer, 0, caller) : 0;
        lane_publish(&writer->lane,
                     (struct event){.kind = kind, .address = mask, .value = skipped, .site = site});
        writer_leave(writer);
    } else {
        count_loss(&header->laneless_loss);
    }
    session_leave();
}

void itt_heap_reset_detection(unsigned mask) { mark(EVENT_RESET, mask, NULL); }
void itt_heap_record(unsigned mask) { mark(EVENT_RECORD, mask, &CALLER()); }
void itt_heap_record_memory_growth_begin(void) { mark(EVENT_RESET, 1 << RECORD_GROWTH, NULL); }
void itt_heap_record_memory_growth_end(void) { mark(EVENT_RECORD, 1 << RECORD_GROWTH, &CALLER()); }
