/* A model of the rule by which collector/engine/merge.h merges lanes, for the model checker spin.
 *
 * Two threads pass one address back and forth, and a third only makes time move. The model checks
 * that the daemon sees the address allocated and freed in turn, unless it already knows of a loss,
 * and that it applies every event in the end. Each WEAK_ macro takes one part of the rule away,
 * and spin must then find a fault. */
#define LANES 3
#define LENGTH 3

mtype = { allocate, release, other };

typedef Lane {
    mtype kinds[LENGTH];
    byte stamps[LENGTH];
    byte head
};
Lane lanes[LANES];
byte clock, finished;
bool available, lost;

inline read_clock() {
#ifdef WEAK_CLOCK
    if
    :: d_step { clock++; stamp = clock }
    :: clock > 0 -> stamp = clock
    fi
#else
    d_step { clock++; stamp = clock }
#endif
}

/* The lane model shows that an event is whole once the head has passed it. */
inline publish(lane, kind) {
    d_step {
        lanes[lane].kinds[lanes[lane].head] = kind;
        lanes[lane].stamps[lanes[lane].head] = stamp;
        lanes[lane].head++;
        stamp = 0
    }
}

inline take(lane) {
#ifdef WEAK_STAMP
    read_clock();
    atomic { available -> available = false };
#else
    atomic { available -> available = false };
    read_clock();
#endif
    publish(lane, allocate)
}

inline give(lane) {
#ifdef WEAK_RELEASE
    available = true;
#endif
    if
    :: read_clock(); publish(lane, release)
    :: lost = true
    fi;
#ifndef WEAK_RELEASE
    available = true
#endif
}

active proctype first() {
    byte stamp;
    give(0);
    take(0);
    give(0);
    finished++
}

active proctype second() {
    byte stamp;
    take(1);
    give(1);
    finished++
}

active proctype bystander() {
    byte stamp;
    read_clock();
    publish(2, other);
    finished++
}

#define WAITS(lane) (tails[lane] < heads[lane])
#define STAMP(lane) lanes[lane].stamps[tails[lane]]
#define EARLIEST(a, b, c) (WAITS(a) && STAMP(a) <= watermark && \
    (!WAITS(b) || STAMP(a) <= STAMP(b)) && (!WAITS(c) || STAMP(a) <= STAMP(c)))
#define UNREAD (tails[0] < lanes[0].head || tails[1] < lanes[1].head || tails[2] < lanes[2].head)

inline look(lane) {
    d_step {
        heads[lane] = lanes[lane].head;
        if
        :: WAITS(lane) && lanes[lane].stamps[heads[lane] - 1] > watermark ->
            watermark = lanes[lane].stamps[heads[lane] - 1]
        :: else
        fi
    }
}

inline apply(lane) {
    if
    :: lanes[lane].kinds[tails[lane]] == allocate -> assert(!live || has_gap); live = true
    :: lanes[lane].kinds[tails[lane]] == release -> assert(live || has_gap); live = false
    :: else
    fi;
    tails[lane]++
}

active proctype daemon() {
    byte tails[LANES], heads[LANES], watermark;
    bool live = true, has_gap;
    do
    :: UNREAD ->
#ifdef WEAK_LOSS
        has_gap = lost;
#endif
        look(0); look(1); look(2);
#ifndef WEAK_SECOND_LOOK
        heads[0] = lanes[0].head; heads[1] = lanes[1].head; heads[2] = lanes[2].head;
#endif
#ifdef WEAK_WATERMARK
        watermark = 255;
#endif
#ifndef WEAK_LOSS
        has_gap = lost;
#endif
        atomic {
            do
            :: EARLIEST(0, 1, 2) -> apply(0)
            :: EARLIEST(1, 0, 2) -> apply(1)
            :: EARLIEST(2, 0, 1) -> apply(2)
            :: else -> break
            od;
            watermark = 0
        }
    :: finished == LANES && !UNREAD -> break
    od;
    assert(!live || lost)
}
