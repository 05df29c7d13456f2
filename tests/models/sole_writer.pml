/* A model of collector/agent/segment/stamper.h, for the model checker spin.
 *
 * Two lanes hand a block to each other. The one that is the sole writer reads the clock without a
 * fence, so its reading may come early. The model checks that each event is still stamped after
 * the event that caused it. Each WEAK_ macro breaks one rule, and spin must then find a fault. */
#define NOBODY 2
#define EVENTS 3

byte clock = 1, sole_writer = NOBODY;
byte handed[2]; /* for each lane, the stamp of the other's latest published event */

#define READ_CLOCK(into) atomic { clock++; into = clock }

active [2] proctype lane() {
    byte count, stamp, cause, found;
    bool was_sole_writer;
    do
    :: count == EVENTS -> break
    :: count < EVENTS ->
        count++;
        /* Without a fence, the clock may be read before the load that sees the cause. */
        READ_CLOCK(stamp);
        cause = handed[_pid];
        if
        :: was_sole_writer && sole_writer == _pid
        :: else ->
            if
            :: !was_sole_writer -> sole_writer = _pid
            :: skip
            fi;
#ifdef WEAK_ROLE_BEFORE_STAMP
            found = sole_writer;
            READ_CLOCK(stamp);
#else
            READ_CLOCK(stamp);
            found = sole_writer;
#endif
            was_sole_writer = (found == _pid);
#ifndef WEAK_NO_ENDING
            if
            :: found == 1 - _pid -> sole_writer = NOBODY
            :: else
            fi
#endif
        fi;
        assert(stamp > cause);
        handed[1 - _pid] = stamp
    od
}
