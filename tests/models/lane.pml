/* A model of the protocol in collector/agent/segment/lane.h, for the model checker spin.
 *
 * It checks that the daemon reads each published event once, whole and in order, while the lane
 * wraps, grows and drops events. spin never reorders memory accesses, as a processor may. So each
 * WEAK_ macro makes one reordering that the code's release and acquire pairs forbid, or leaves out
 * one check, and spin must then find a fault. */
#define EVENTS 6
#define SMALL 1
#define LARGE 2

byte slots[SMALL + LARGE]; /* the first ring, then the second */
byte head, tail, lost;
bool grown;
byte grown_at; /* the first event of the second ring */
bool finished;

#define PLACE(in_large, n) (in_large -> SMALL + (n) % LARGE : 0)

active proctype agent() {
    byte mine, attempts, seen, first, capacity = SMALL;
    do
    :: attempts == EVENTS -> break
    :: else ->
        attempts++;
        seen = tail;
        if
        :: seen < first -> seen = first
        :: else
        fi;
#ifdef WEAK_ROOM
        seen++;
#endif
        if
        :: mine < seen + capacity -> skip
        :: mine >= seen + capacity && capacity == SMALL ->
            first = mine;
            capacity = LARGE;
            grown_at = mine;
#ifndef WEAK_GROWTH
            grown = true
#endif
        :: mine >= seen + capacity -> lost++; goto next
        fi;
#ifdef WEAK_HEAD
        head = mine + 1;
#endif
        slots[PLACE(capacity == LARGE, mine)] = mine + 1;
        mine++;
        head = mine;
        grown = capacity == LARGE;
next:   skip
    od;
    finished = true
}

active proctype daemon() {
    byte mine, seen;
    bool in_large;
    do
    :: head != mine ->
        seen = head;
        do
        :: mine == seen -> break
        :: else ->
            in_large = grown;
            in_large = in_large && grown_at <= mine;
#ifdef WEAK_TAIL
            tail = mine + 1;
#endif
            assert(slots[PLACE(in_large, mine)] == mine + 1);
            mine++;
            tail = mine
        od
    :: finished && head == mine -> break
    od;
    assert(mine + lost == EVENTS)
}
