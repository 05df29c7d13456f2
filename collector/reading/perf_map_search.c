/* The loop over every line of a perf map, for perf_map.py. A map can have millions of lines. */
#include <string.h>

#include "../agent/generated/perf_map_line.h"

/* An address whose line is sought: the last one that covers it before `mark`, or else the first. */
struct sought {
    uint64_t address, mark;
    uint64_t found; /* that line's offset plus 1, or 0 */
};

/* Lines that each cover very many addresses must not keep the caller from its other work. */
enum { MOST_MATCHES = 1 << 22 };

static size_t first_from(const struct sought *sought, size_t count, uint64_t address) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (sought[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* `text` is the part of the map that starts at `offset`, and `sought` is sorted by address. Returns
 * how many bytes of whole lines it has gone through. */
__attribute__((visibility("default"))) size_t search_lines(const char *text, size_t length,
                                                           uint64_t offset, struct sought *sought,
                                                           size_t count) {
    const char *start = text, *end;
    for (size_t matches = 0;
         matches < MOST_MATCHES && (end = memchr(start, '\n', (size_t)(text + length - start)));
         start = end + 1) {
        struct perf_map_line line = perf_map_read_line(start, end);
        if (!line.name || line.name == end || *line.name == '\r') continue;
        uint64_t here = offset + (uint64_t)(start - text);
        for (size_t i = first_from(sought, count, line.start);
             i < count && sought[i].address - line.start < line.size; i++, matches++)
            if (here < sought[i].mark || !sought[i].found) sought[i].found = here + 1;
    }
    return (size_t)(start - text);
}
