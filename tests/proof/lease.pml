/* One profile and one task, with two owners, two recoverers, a person, the gate and the site.
 *
 * Each atomic block that touches the store is one compare-and-swap. A pause needs no code: any process may be
 * left behind for any number of steps. Every other fault is paid for out of FAULTS, so that they end.
 *
 * Each of -DNO_TOKEN_CHECK, -DNO_GATE, -DNO_QUARANTINE and -DNO_TAKEOVER removes one protection.
 */
#ifndef FAULTS
#define FAULTS 3
#endif

mtype = { available, held, suspected_stale, quarantined, inspected, resume_pending, manual_review };
mtype = { idle, seated, browsing, marking, beginning, paying, ending, finishing, releasing, waiting, deciding };

/* The store */
mtype state = available;
byte token;
byte lease;             /* the token of the lease, until it is released or decided */
bool silent;            /* by the store's clock, the lease has not been renewed for its ttl */
bool recoverer_lapsed;
bool done, checkpoint, unfinished, finished, wrote;
bool recent;            /* a write or a sensitive step came after the checkpoint */

/* The world */
bool trusted[2];        /* the keeper's deadline has not passed */
bool fresh[2];          /* the ttl has not passed since the last renewal was sent */
bool owner_gone;
byte faults;

/* What the promises count */
byte starts, orders, decisions;

#define MOVE(source, event, target) state == source -> state = target
#define FAULT                       faults < FAULTS -> faults++

#ifdef NO_TOKEN_CHECK
#define HOLDS true
#else
#define HOLDS (mine == token && lease != 0)
#endif

#ifdef NO_REVIEW
#define IN_DOUBT false
#else
#define IN_DOUBT (unfinished || recent)
#endif

#ifdef NO_GATE
#define GATE_OPEN true
#else
#define GATE_OPEN trusted[me]
#endif

inline a_ttl_passes() {
    trusted[0] = false; trusted[1] = false; fresh[0] = false; fresh[1] = false
}

inline only_the_owner_writes() {
    assert(mine == lease && (state == held || state == suspected_stale))
}

inline the_site_is_reached() {
    assert(lease == mine)
}

inline revive() {
    silent = false;
    if
    :: MOVE(suspected_stale, renewed, held)
    :: else
    fi
}

inline leave() {
    owner_gone = owner_gone || mine == lease;
    trusted[me] = false; fresh[me] = false; renewing = false; resumed = false; mine = 0; at = idle
}

/* An owner whose reply is lost for good cannot tell whether its write was made. It stops. */
inline reply(next) {
    if
    :: at = next
    :: FAULT; leave()
    fi
}

inline decide_once() {
    decisions++; assert(decisions == 1)
}

active [2] proctype owner() {
    byte me = _pid, mine;
    mtype at = idle;
    bool renewing, resumed;
end:
    do
    :: atomic { at == idle && !done && (state == available || state == resume_pending) ->
        assert(lease == 0);
        if
        :: MOVE(available, granted, held)
        :: MOVE(resume_pending, granted, held); resumed = true
        fi;
        token++; mine = token; lease = token; silent = false; owner_gone = false; trusted[me] = true;
        reply(seated) }
    :: atomic { at == seated && HOLDS && FAULT;  /* the browser cannot be started */
        only_the_owner_writes(); revive();
        if
        :: resumed -> MOVE(held, released, resume_pending)
        :: else -> MOVE(held, released, available)
        fi;
        lease = 0; leave() }

    /* The job: fill a cart or only look, set a checkpoint, pay in a sensitive step. */
    :: atomic { at == seated && HOLDS ->
        only_the_owner_writes();
        if
        :: !checkpoint -> wrote = true; recent = true
        :: skip
        fi;
        reply(browsing) }
    :: atomic { at == browsing && GATE_OPEN -> the_site_is_reached(); at = marking }
    :: atomic { at == marking && HOLDS ->
        only_the_owner_writes(); checkpoint = true; recent = false; reply(beginning) }
    :: atomic { at == beginning && finished -> at = finishing }
    :: atomic { at == beginning && !finished && HOLDS ->
        only_the_owner_writes(); unfinished = true; recent = true; wrote = true;
        starts++; assert(starts == 1);
        reply(paying) }
    :: atomic { at == paying && GATE_OPEN -> the_site_is_reached(); orders++; assert(orders == 1); at = ending }
    :: atomic { at == ending && HOLDS ->
        only_the_owner_writes(); unfinished = false; finished = true; reply(finishing) }
    :: atomic { at == finishing && HOLDS -> only_the_owner_writes(); done = true; recent = false; reply(releasing) }
    :: atomic { at == releasing && HOLDS ->
        only_the_owner_writes(); revive(); MOVE(held, released, available); lease = 0; leave() }

    /* The keeper. Its deadline counts from the sending, however late the reply comes. */
    :: atomic { at != idle && !renewing && (silent || !trusted[me]) && HOLDS ->
        only_the_owner_writes(); revive(); fresh[me] = true; renewing = true }
    :: atomic { renewing -> trusted[me] = trusted[me] || fresh[me]; renewing = false }
    :: atomic { renewing && FAULT; renewing = false }

    :: atomic { at != idle && !HOLDS -> leave() }  /* refused */
    :: atomic { at != idle && FAULT; leave() }     /* crashed */
    od
}

active [2] proctype recoverer() {
    byte mine;
    mtype at = idle;
end:
    do
    :: atomic { (silent || owner_gone) && lease != 0 && MOVE(held, suspected, suspected_stale) }
#ifdef NO_QUARANTINE
    :: atomic { state == suspected_stale -> state = available; token++; lease = 0 }
#else
    :: atomic { at == idle && MOVE(suspected_stale, quarantined, quarantined);
        token++; mine = token; decisions = 0; recoverer_lapsed = false; at = waiting }
#endif
#ifndef NO_TAKEOVER
    :: atomic { at == idle && recoverer_lapsed && MOVE(quarantined, taken_over, quarantined);
        token++; mine = token; recoverer_lapsed = false; at = waiting }
#endif
    :: atomic { at == waiting && owner_gone -> at = deciding }     /* proof of stop */
    :: atomic { at == waiting -> a_ttl_passes(); at = deciding }   /* cut off */
    :: atomic { at == deciding && HOLDS ->
        decide_once();
        MOVE(quarantined, inspected, inspected);
        if
        :: IN_DOUBT -> MOVE(inspected, decided, manual_review)
        :: !IN_DOUBT && checkpoint && !done -> MOVE(inspected, decided, resume_pending)
        :: else -> MOVE(inspected, decided, available)
        fi;
        lease = 0; mine = 0; at = idle }
    :: atomic { at != idle && !HOLDS -> mine = 0; at = idle }
    :: atomic { at != idle && FAULT;  /* crashed, or its reply was lost */
        recoverer_lapsed = recoverer_lapsed || mine == token; mine = 0; at = idle }
    :: atomic { at == idle && state == resume_pending && FAULT;  /* nobody came back: a new incident */
        if
        :: wrote -> MOVE(resume_pending, decided, manual_review)
        :: else -> MOVE(resume_pending, decided, available)
        fi }
    od
}

active proctype time() {
end:
    do
    :: atomic { lease != 0 && state != quarantined && FAULT; a_ttl_passes(); silent = true }
    :: atomic { lease != 0 && state != quarantined && FAULT; silent = true }  /* the store's clock jumps */
    :: atomic { state == quarantined && !recoverer_lapsed && FAULT; recoverer_lapsed = true }
    od
}

/* Looks at the site before each verdict. */
active proctype person() {
    bool looked;
end:
    do
    :: atomic { !looked && MOVE(manual_review, granted, held); token++; looked = true };
       atomic { MOVE(held, released, manual_review) }
    :: atomic { state == manual_review ->
        if
        :: MOVE(manual_review, verdict, available); done = true  /* done, or cancel */
        :: orders == 0 && MOVE(manual_review, verdict, available);  /* retry */
           checkpoint = false; finished = false; wrote = false; starts = 0
        :: MOVE(manual_review, verdict, resume_pending);  /* resume, with --step-done if the order is there */
           finished = orders > 0; starts = orders
        fi;
        unfinished = false; recent = false }
    od
}

ltl nothing_is_stuck { <> [] (done && state == available) }
