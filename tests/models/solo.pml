/* agent/stamper.h: two lanes hand a block to each other, and a soloist's stamp may be read early.
 *
 * Each event must be stamped after the one that caused it. A lane also has events of its own, which
 * nothing caused. */
#define NOBODY 2
#define EVENTS 3

byte clock = 1, soloist = NOBODY;
byte handed[2]; /* to each lane: the stamp of the other's latest published event */

#define READ_CLOCK(into) atomic { clock++; into = clock }

active [2] proctype lane() {
    byte count, stamp, cause, found;
    bool was_soloist;
    do
    :: count == EVENTS -> break
    :: count < EVENTS ->
        count++;
        /* Without a fence, the clock may be read before the load that sees the cause. */
        READ_CLOCK(stamp);
        cause = handed[_pid];
        if
        :: was_soloist && soloist == _pid
        :: else ->
            if
            :: !was_soloist -> soloist = _pid
            :: skip
            fi;
#ifdef WEAK_ROLE_BEFORE_STAMP
            found = soloist;
            READ_CLOCK(stamp);
#else
            READ_CLOCK(stamp);
            found = soloist;
#endif
            was_soloist = (found == _pid);
#ifndef WEAK_NO_ENDING
            if
            :: found == 1 - _pid -> soloist = NOBODY
            :: else
            fi
#endif
        fi;
        assert(stamp > cause);
        handed[1 - _pid] = stamp
    od
}
