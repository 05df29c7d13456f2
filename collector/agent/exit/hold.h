/* Holds a process at its very end, so that `run` or `check` can scan it for lost blocks.
 *
 * The exiting thread sets the segment's `exit_hold` to HOLD_WAITING, wakes the command, and sleeps
 * until the command sets it to HOLD_RELEASED. The command stops the other threads itself.
 * commands/run/exit_scan/handshake.py is the other side.
 *
 * The wait needs no file descriptor and no path, so it also works in a process that has confined
 * itself. It ends by itself if the command dies or stops responding. */
#pragma once

#include "../writer.h"

/* Called from the agent's constructor. */
void hold_prepare(void);

/* While realloc moves a block, the pointers inside it may be in neither the old block nor a block
 * that the daemon knows of. So a hold waits for the reallocations that are under way, and a thread
 * that begins one during a hold waits here until the hold is over. */
void hold_before_move(struct writer *writer);

INLINE void hold_after_move(struct writer *writer) {
    /* Pairs with the load in hold.c's is_any_block_moving: the new block has been published. */
    store_release(&writer->is_moving, false);
}
