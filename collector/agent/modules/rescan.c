/* Scans the loader's list for code that is not already inside the agent, such as a hook or a
 * constructor. It is the only file of this folder that needs to know about writers. */
#include "../writer.h"
#include "loader.h"

void loader_rescan(bool start_session) {
    loader_request_scan();
    struct writer *writer = writer_begin(start_session);
    if (!writer) return;
    loader_scan(&writer->modules);
    writer_end(writer);
}
