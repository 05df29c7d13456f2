/* Lays the live blocks over the resident pages, to tell the used heap from the free heap.
 *
 * The heap is judged in zones of neighbouring cells. A zone that is more free than used is pinned
 * by its blocks, and each is charged a share of the free bytes by its size. In a zone of 64 KiB
 * with two blocks of 2 KiB, each pins 30 KiB. */
#include "survey.h"

#include <errno.h>

#include "../live_blocks.h"

enum { LEAST_ALIGNMENT = 16, LEAST_PINNED_BYTES = 1 << 20, BLOCKS_BETWEEN_CLOCKS = 1 << 10 };

/* One pass over the blocks. */
struct pass {
    struct survey *survey;
    bool charges; /* false in the first pass, which measures */
    struct region_bitmap *latest;
    uint64_t visits;
};

static uint64_t footprint(const struct size_classes *classes, uint64_t size) {
    size_t fitting = COUNT_BELOW(classes->capacities, uint64_t, size);
    if (fitting < COUNT(classes->capacities, uint64_t))
        return ITEM(classes->capacities, uint64_t, fitting) + classes->header;
    return (size + classes->header + LEAST_ALIGNMENT - 1) & -(uint64_t)LEAST_ALIGNMENT;
}

static struct region_bitmap *end_of_regions(const struct survey *survey) {
    return (struct region_bitmap *)((char *)survey->regions.items + survey->regions.bytes);
}

/* The first region that ends after this address. Blocks that come in order need no search. */
static struct region_bitmap *region_from(struct pass *pass, uint64_t address) {
    if (address - pass->latest->start < REGION_BYTES) return pass->latest;
    struct region_bitmap *low = pass->survey->regions.items, *end = end_of_regions(pass->survey);
    for (size_t count = (size_t)(end - low); count > 1; count -= count / 2)
        if (low[count / 2].start <= address) low += count / 2;
    pass->latest = low;
    return low + (low->start + REGION_BYTES <= address);
}

/* The units of a cell that the bytes from `from` to `to`, counted from its start, lie in. */
static uint16_t units_touched(uint32_t from, uint32_t to) {
    return (uint16_t)((2u << (to - 1) / UNIT_BYTES) - (1u << from / UNIT_BYTES));
}

/* How many of those bytes lie in these units. */
static uint32_t bytes_in(uint16_t units, uint32_t from, uint32_t to) {
    uint16_t touched = units_touched(from, to);
    if ((units & touched) == touched) return to - from;
    uint32_t bytes = (uint32_t)__builtin_popcount(units & touched) * UNIT_BYTES;
    if (units >> from / UNIT_BYTES & 1) bytes -= from % UNIT_BYTES;
    if (units >> (to - 1) / UNIT_BYTES & 1) bytes -= -to % UNIT_BYTES;
    return bytes;
}

/* What one block covers. */
struct cover {
    uint64_t resident, in_heap, whole_units, units_of_cells;
    double pinned;
};

static struct cover cover_block(struct pass *pass, uint64_t start, uint64_t end, double weight) {
    struct cover cover = {0};
    struct region_bitmap *region = region_from(pass, start), *last = end_of_regions(pass->survey);
    for (; region < last && region->start < end; region++) {
        uint64_t at = start > region->start ? start : region->start;
        for (; at < end && at < region->start + REGION_BYTES; at += CELL_BYTES - at % CELL_BYTES) {
            struct cell *cell = &region->cells[at % REGION_BYTES / CELL_BYTES];
            uint32_t from = at % CELL_BYTES;
            uint32_t to = end - at < CELL_BYTES - from ? from + (uint32_t)(end - at) : CELL_BYTES;
            uint32_t in_heap = bytes_in(cell->in_heap, from, to);
            uint16_t occupied = units_touched(from, to) & cell->in_heap;
            cover.resident += bytes_in(cell->resident, from, to);
            cover.in_heap += in_heap;
            cover.pinned += weight * in_heap * cell->pinned_per_used;
            if (pass->charges) continue;
            /* The blocks that a sample stands for may each lie in other pages. */
            uint16_t counted = weight > 1 ? occupied : occupied & ~cell->occupied;
            if (counted) cover.whole_units += (uint64_t)__builtin_popcount(counted);
            if (occupied && (weight > 1 || !cell->occupied))
                cover.units_of_cells += (uint64_t)__builtin_popcount(cell->in_heap);
            cell->occupied |= occupied;
            cell->used += (float)(weight * in_heap);
        }
        pass->visits++;
    }
    return cover;
}

static void measure(struct heap_use *use, struct cover cover, uint64_t size, double weight) {
    const double bytes[] = {(double)cover.in_heap, (double)(cover.resident - cover.in_heap)};
    for (int i = 0; i < 2; i++) {
        use->used[i] += weight * bytes[i];
        /* A sample was picked with a chance of one in `weight`. */
        use->variance[i] += weight * (weight - 1) * bytes[i] * bytes[i];
    }
    use->occupied += weight * (double)cover.whole_units * UNIT_BYTES;
    use->in_occupied_cells += weight * (double)cover.units_of_cells * UNIT_BYTES;
    if (size > cover.resident) use->untouched += weight * (double)(size - cover.resident);
}

static void visit_block(void *context, const struct live_block *block) {
    static const struct size_classes pymalloc;
    struct pass *pass = context;
    struct survey *survey = pass->survey;
    if (survey->error || (block->heap != survey->heaps[0] && block->heap != survey->heaps[1]) ||
        (block->address | block->size) >> 62)
        return;
    if (pass->charges && block->stamp > survey->young_stamp) return;
    const struct size_classes *classes =
        block->heap == survey->heaps[0] ? &survey->classes : &pymalloc;
    uint64_t start = block->address - classes->header;
    double weight = (double)block->count;
    struct cover cover =
        cover_block(pass, start, start + footprint(classes, block->size ?: 1), weight);
    if (!pass->charges) measure(&survey->use, cover, block->size, weight);
    struct pinning_site *site =
        cover.pinned >= 1
            ? survey_site(survey, &survey->pinning_sites, sizeof *site, block->slot, block->slot)
            : NULL;
    if (site) {
        site->pinned += (uint64_t)cover.pinned;
        site->blocks += block->count;
        site->records++;
    }
    /* A forged segment can have a million blocks that each cover the whole process. */
    if (pass->visits < BLOCKS_BETWEEN_CLOCKS) return;
    pass->visits = 0;
    if (monotonic_ns() > survey->deadline_ns) survey->error = ETIMEDOUT;
}

static void run_pass(struct survey *survey, const struct block_source *source, bool charges) {
    struct pass pass = {survey, charges, survey->regions.items, 0};
    if (source->merge && !live_blocks_visit(source->merge, visit_block, &pass)) survey->error = EIO;
    for (size_t i = 0; i < COUNT(source->starts, uint64_t); i++)
        visit_block(&pass, &(struct live_block){.address = ITEM(source->starts, uint64_t, i),
                                                .size = ITEM(source->sizes, uint64_t, i),
                                                .count = 1,
                                                .heap = survey->heaps[0]});
}

static struct cell *cell_at(const struct survey *survey, size_t index) {
    struct region_bitmap *regions = survey->regions.items;
    return &regions[index / REGION_CELLS].cells[index % REGION_CELLS];
}

/* Sets `pinned_per_used` in every cell, and returns how much is pinned in all. */
static double judge_zones(struct survey *survey) {
    size_t cells = COUNT(survey->regions, struct region_bitmap) * REGION_CELLS;
    const struct region_bitmap *regions = survey->regions.items;
    double total = 0, free_below = 0;
    for (size_t first = 0, end; first < cells; first = end) {
        end = first + survey->zone_cells < cells ? first + survey->zone_cells : cells;
        size_t region = first / REGION_CELLS;
        if (first % REGION_CELLS == 0 && region &&
            regions[region].start != regions[region - 1].start + REGION_BYTES)
            free_below = 0;
        double resident = 0, used = 0;
        for (size_t i = first; i < end; i++) {
            resident += __builtin_popcount(cell_at(survey, i)->in_heap) * UNIT_BYTES;
            used += cell_at(survey, i)->used;
        }
        if (!used) {
            if (survey->pins_what_is_below) free_below += resident;
            continue;
        }
        /* Samples cannot show that a zone is empty, so a full one is not blamed for such zones. */
        bool is_sparse = 2 * used < resident, is_exact = survey->zone_cells == 1;
        double pinned =
            (is_sparse ? resident - used : 0) + (is_sparse || is_exact ? free_below : 0);
        for (size_t i = first; i < end; i++)
            cell_at(survey, i)->pinned_per_used = (float)(pinned / used);
        total += pinned;
        free_below = 0;
    }
    return total;
}

void survey_lay_blocks(struct survey *survey, const struct block_source *source) {
    if (survey->error || !survey->regions.items) return;
    run_pass(survey, source, false);
    /* Blocks from arrays have no sites to charge. */
    if (source->merge && judge_zones(survey) >= LEAST_PINNED_BYTES) run_pass(survey, source, true);
}
