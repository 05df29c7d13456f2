/* ITT's histograms. Each takes one cell in the segment, and one more for each value of x: a bin. */
#include <string.h>

#include "../counters.h"
#include "../handles.h"
#include "calls.h"

enum { MOST_CELLS = 16384 };

/* A number of any of ITT's types, widened to 64 bits. */
struct number {
    enum counter_type type;
    union {
        uint64_t bits;
        double real;
    };
};

static struct number number_at(const void *array, int type, size_t index) {
#define WIDENED(wide, Type)                                                                        \
    (struct number) {                                                                              \
        wide, { (uint64_t)((const Type *)array)[index] }                                           \
    }
    switch (type) {
    case COUNTER_U64: return WIDENED(COUNTER_U64, uint64_t);
    case COUNTER_U32: return WIDENED(COUNTER_U64, uint32_t);
    case COUNTER_U16: return WIDENED(COUNTER_U64, uint16_t);
    case COUNTER_S64: return WIDENED(COUNTER_S64, int64_t);
    case COUNTER_S32: return WIDENED(COUNTER_S64, int32_t);
    case COUNTER_S16: return WIDENED(COUNTER_S64, int16_t);
    case COUNTER_FLOAT:
        return (struct number){COUNTER_DOUBLE, .real = ((const float *)array)[index]};
    default: return (struct number){COUNTER_DOUBLE, .real = ((const double *)array)[index]};
    }
}

static uint64_t key_of(const struct itt_domain *domain, const char *name, int x_type, int y_type) {
    uint64_t types =
        hash_word(hash_word(0, HANDLE_HISTOGRAM), (uint64_t)x_type << 32 | (uint32_t)y_type);
    return hash_text(hash_text(types, domain && domain->name ? domain->name : ""), name);
}

struct itt_histogram *itt_histogram_create(const struct itt_domain *domain, const char *name,
                                           int x_type, int y_type) {
    if (!name) return NULL;
    uint64_t key = key_of(domain, name, x_type, y_type);
    struct itt_histogram *histogram = handle_find(key);
    if (histogram || !(name = handle_text(name))) return histogram;
    /* Use the agent's own copy of the domain, since the host can be unloaded. */
    struct itt_histogram draft = {.domain = itt_domain_create(domain ? domain->name : NULL),
                                  .name = name,
                                  .x_type = x_type,
                                  .y_type = y_type};
    return handle_add(key, &draft, sizeof draft);
}

/* The id of the cell with this key, which is added if it is new. 0, and counted, past the limit. */
static uint32_t cell_for(struct session *session, uint64_t key, enum cell_kind kind,
                         uint32_t owner) {
    uint32_t id = (uint32_t)index_find(&session->described_cells, key);
    if (!id && load_relaxed(&session->histogram_cells) < MOST_CELLS) {
        add_relaxed(&session->histogram_cells, 1);
        id = shared_cell(session, key, kind, owner);
    }
    if (!id) add_relaxed(&session->segment.header->refused_bins, 1);
    return id;
}

static void add_to(_Atomic uint64_t *sum, struct number step) {
    if (step.type != COUNTER_DOUBLE) return (void)add_relaxed(sum, step.bits);
    struct number seen = {.bits = load_relaxed(sum)};
    while (!atomic_compare_exchange_weak(sum, &seen.bits,
                                         (struct number){.real = seen.real + step.real}.bits)) {}
}

static void add_to_bin(struct session *session, uint32_t histogram, struct number x,
                       struct number y) {
    uint64_t key =
        hash_word(hash_word(hash_word(CELL_BIN, (uint64_t)histogram << 32), x.type), x.bits);
    uint32_t id = cell_for(session, key, CELL_BIN, histogram);
    if (!id) return;
    struct cell_record *bin = table_record(&session->segment, TABLE_CELLS, id);
    store_relaxed(&bin->values[BIN_X], x.bits);
    store_relaxed(&bin->values[BIN_Y_TYPE], y.type);
    store_relaxed(&bin->values[BIN_Y_LATEST], y.bits);
    add_to(&bin->values[BIN_Y_SUM], y);
    /* Pairs with the engine's acquire loads in Reader.read_words. */
    store_release(&bin->values[BIN_X_TYPE], x.type);
}

static void submit(struct session *session, const struct itt_histogram *histogram, size_t length,
                   const void *xs, const void *ys) {
    const struct itt_domain *domain = histogram->domain;
    uint64_t key = key_of(domain, histogram->name, histogram->x_type, histogram->y_type);
    uint32_t id = cell_for(session, key, CELL_HISTOGRAM, 0);
    if (!id) return;
    bool has_xs = xs && width_of(histogram->x_type);
    for (size_t i = 0; i < length; i++)
        add_to_bin(session, id,
                   has_xs ? number_at(xs, histogram->x_type, i) : (struct number){COUNTER_U64, {i}},
                   number_at(ys, histogram->y_type, i));
    struct cell_record *cell = table_record(&session->segment, TABLE_CELLS, id);
    store_relaxed(&cell->values[HISTOGRAM_DOMAIN],
                  session_name(session, domain && domain->name ? domain->name : ""));
    store_relaxed(&cell->values[HISTOGRAM_NAME], session_name(session, histogram->name));
    /* Pairs with the engine's acquire loads in Reader.read_words. */
    atomic_fetch_add_explicit(&cell->values[HISTOGRAM_SUBMISSIONS], 1, memory_order_release);
}

void itt_histogram_submit(const struct itt_histogram *histogram, size_t length, const void *xs,
                          const void *ys) {
    if (!histogram || !histogram->name || !ys || !width_of(histogram->y_type)) return;
    struct session *session = session_enter(true);
    if (!session) return;
    submit(session, histogram, length, xs, ys);
    session_leave();
}
