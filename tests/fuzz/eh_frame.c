/* Fuzzes the agent's reader of unwind tables, with libFuzzer.
 *
 * The first four bytes of an input are the address of some code, as an offset from .eh_frame_hdr.
 * The rest is that section, followed by .eh_frame. */
#include "../../collector/agent/stacks/eh_frame.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int32_t offset;
    if (size < sizeof offset) return 0;
    memcpy(&offset, data, sizeof offset);
    uintptr_t header = (uintptr_t)data + sizeof offset;
    struct unwind_tables tables = {header, {{header, (uintptr_t)data + size}}};
    for (int step = 0; step < 32; step++) {
        struct unwind_step found =
            eh_frame_describe(&tables, header + (uintptr_t)offset + step * 13u).step;
        if (found.flags && !(found.flags & STEP_KNOWN)) abort();
    }
    return 0;
}
