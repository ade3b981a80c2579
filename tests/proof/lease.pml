/* One profile and two tasks in turn, with two owners, two recoverers, a person, the gate and the site.
 * The first task may hand its tab to another person once, before its sensitive step.
 *
 * Each atomic block that touches the store is one compare-and-swap. A pause needs no code: any process may be
 * left behind for any number of steps. Every other fault is paid for out of FAULTS, so that they end.
 *
 * A write that is excused or refused as it leaves changes nothing here, so it needs no code either.
 *
 * Each -DNO_... below removes one protection.
 */
#ifndef FAULTS
#define FAULTS 3
#endif

mtype = { available, held, suspected_stale, quarantined, inspected, resume_pending, manual_review };
mtype = { idle, seated, browsing, filling, marking, beginning, paying, ending, finishing, releasing };
mtype = { asking, refused, looking, resolving, waiting, deciding };
mtype = { none, rejected, unknown, concealed };

/* The store */
mtype state = available;
byte token;
byte lease;             /* the token of the lease, until it is released or decided */
bool silent;            /* by the store's clock, the lease has not been renewed for its ttl */
bool recoverer_lapsed;
bool done, checkpoint, unfinished, finished, wrote;
bool recent;            /* an ordinary write came after the checkpoint */
bool unanswered;        /* the step finished while its write was open, abandoned or cut */
bool verifying;         /* the lease began in a review, which is still open */
bool overruled;         /* a person's verdict came first */
byte checks;            /* leases that came to verify */
bool second;            /* a lease has gone on to the second task, which the variables above are now about */
bool by_person;         /* a person has sent the order from the task's tab, and it is not known to have failed */
bool page_held;         /* the webhook is not told of the review yet */

/* The world */
bool trusted[2];        /* the heartbeat's deadline has not passed */
bool fresh[2];          /* the ttl has not passed since the last renewal was sent */
bool owner_gone;
bool may_ask = true;
bool on_its_way;        /* the order has left, and the site has not acted on it yet */
mtype failure = none;   /* of the order: a 4xx or no connection, a 5xx, or an error inside a 200 */
byte faults;

/* What the promises count */
byte starts, carts, orders, decisions, verdicts;

#define MOVE(source, event, target) state == source -> state = target
#define FAULT                       faults < FAULTS -> faults++

#ifdef NO_TOKEN_CHECK
#define HOLDS true
#else
#define HOLDS (mine == token && lease != 0)
#endif

#ifdef NO_REVIEW
#define IN_DOUBT (recent || unanswered)
#else
#define IN_DOUBT (unfinished || recent || unanswered || verifying)
#endif

#ifdef NO_GATE
#define GATE_OPEN true
#else
#define GATE_OPEN trusted[me]
#endif

#ifdef NO_WAIT
#define VERIFY_AFTER_PASSED true
#else
#define VERIFY_AFTER_PASSED !on_its_way  /* the site acts late, but within verify_after */
#endif

#ifdef NO_LIMIT
#define CHECKED checks
#else
#define CHECKED checks + 1
#endif

#ifdef NO_FIRST_VERDICT_WINS
#define MAY_RESOLVE true
#else
#define MAY_RESOLVE verifying
#endif

#ifdef NO_ANSWER_NEEDED
#define UNANSWERED false
#else
#define UNANSWERED true
#endif

/* Only a worker that checks is safe on a site that hides its errors, so no other is run on one. */
#ifdef NO_FAILING_A_REJECTED_STEP
#define MAY_FINISH (failure == none || failure == rejected)
#else
#define MAY_FINISH failure == none
#endif

#ifdef NO_DOUBT_AFTER_A_5XX
#define ACCEPTED (orders > 0 || failure == unknown)
#else
#define ACCEPTED (orders > 0 && failure == none)
#endif

#ifdef NO_REFUSAL_AFTER_A_5XX
#define MAY_PAY_AGAIN (failure == rejected || failure == unknown)
#else
#define MAY_PAY_AGAIN failure == rejected
#endif

#ifdef NO_LOOK_BEFORE_CONFIRMING
#define CHECK_PASSES (orders > 0 || failure == concealed)
#else
#define CHECK_PASSES orders > 0
#endif

#ifdef NO_PAGE_RELEASE
#define STILL_AWAITED true
#else
#define STILL_AWAITED CAN_VERIFY
#endif

#ifdef NO_KEEPING_A_VERDICT
#define AWAITED (checkpoint || finished) && !overruled
#else
#define AWAITED (checkpoint || finished)
#endif

#ifdef NO_WHOLE_WORK_BEFORE_DONE
#define MAY_END true
#else
#define MAY_END !unanswered
#endif

#ifdef NO_CLEAN_END_BEFORE_THE_NEXT
#define MAY_GO_ON true
#else
#define MAY_GO_ON !unanswered
#endif

#ifdef NO_LEDGER_OF_ITS_OWN
#define FINISHED_AT_FIRST finished
#else
#define FINISHED_AT_FIRST false
#endif

#ifdef NO_RECORD_OF_A_PERSONS_WRITE
#define PERSONS_WRITE_IS_STORED false
#else
#define PERSONS_WRITE_IS_STORED true
#endif

#ifdef NO_REFUSAL_OF_WHAT_A_PERSON_SENT
#define REPEATS_A_PERSON false
#else
#define REPEATS_A_PERSON (by_person || person_clicked)
#endif

#ifdef NO_TAKING_THE_TAB_BACK
#define STILL_DRIVING driving
#else
#define STILL_DRIVING false
#endif

#define CAN_VERIFY (unfinished && !recent && !done && checks < 3)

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
    failure = (mine == lease -> none : failure);  /* nobody is left to hear of it */
    trusted[me] = false; fresh[me] = false; renewing = false; resumed = false; saw_order = false; mine = 0; at = idle;
    driving = false; person_clicked = false; person_sends = false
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

inline send_order() {
    assert(orders + on_its_way == 0); on_its_way = true
}

inline record_done() {
    assert(orders == 1); done = true
}

inline finish_step() {
    unfinished = false; finished = true; recent = false; failure = none
}

inline one_verdict() {
    verdicts++; assert(verdicts == 1);
    unfinished = false; recent = false; unanswered = false; verifying = false; page_held = false; failure = none;
    by_person = by_person && orders > 0
}

inline the_review_stays_open() {
    verifying = false;
    page_held = page_held && STILL_AWAITED;
    assert(!page_held || CAN_VERIFY)
}

/* A profile is freed only when nothing is lost: the work is whole, or there is none to resume. */
inline nothing_is_lost() {
    assert(overruled && done || done && orders == 1 || !done && !finished)
}

active [2] proctype owner() {
    byte me = _pid, mine;
    mtype at = idle;
    bool renewing, resumed, saw_order;
    bool driving, person_clicked, person_sends;  /* a person has the tab; has paid; that is recorded, and has not left */
end:
    do
    :: atomic { at == idle && !done && (state == available || state == resume_pending ||
                                       state == manual_review && CAN_VERIFY && VERIFY_AFTER_PASSED) ->
        assert(lease == 0);
        if
        :: MOVE(available, granted, held)
        :: MOVE(resume_pending, granted, held); resumed = true
        :: MOVE(manual_review, granted, held); verifying = true; checks = CHECKED
        fi;
        token++; mine = token; lease = token; silent = false; owner_gone = false; trusted[me] = true;
        reply((verifying -> looking : seated)) }
    :: atomic { at == seated && HOLDS && FAULT;  /* the browser cannot be started */
        only_the_owner_writes(); revive();
        if
        :: resumed -> MOVE(held, released, resume_pending)
        :: else -> MOVE(held, released, available)
        fi;
        lease = 0; leave() }

    /* The job: fill a cart or only look, perhaps set a checkpoint, and pay in a sensitive step. */
    :: atomic { at == seated && !checkpoint && !finished && HOLDS ->
        only_the_owner_writes(); wrote = true; recent = true; reply(filling) }
    :: atomic { at == seated -> at = browsing }
    :: atomic { at == browsing && GATE_OPEN ->
        the_site_is_reached();
        if
        :: at = beginning
        :: !checkpoint && !finished -> at = marking
        fi }
    :: atomic { at == filling && GATE_OPEN -> the_site_is_reached(); carts++; assert(carts == 1); at = marking }
#ifdef NO_PROOF_OF_NEVER_SENT
    :: atomic { at == marking && HOLDS -> recent = false; leave() }
#else
    :: atomic { at == filling && HOLDS && FAULT; only_the_owner_writes(); recent = false; leave() }  /* never sent */
#endif
    :: atomic { at == marking && HOLDS ->
        only_the_owner_writes(); checkpoint = true; recent = false; reply(beginning) }
    :: atomic { at == beginning && finished -> at = finishing }
    :: atomic { at == beginning && !finished && HOLDS ->
        only_the_owner_writes(); unfinished = true; wrote = true;
        starts++; assert(starts == 1);
        reply(paying) }
    :: atomic { at == paying && !REPEATS_A_PERSON && GATE_OPEN -> the_site_is_reached(); send_order(); at = ending }
    :: atomic { at == ending && MAY_FINISH && HOLDS ->  /* the worker need not wait for the answer */
        only_the_owner_writes(); unanswered = orders == 0 && failure == none && UNANSWERED;
        finish_step(); reply(finishing) }
    :: atomic { at == ending && CHECK_PASSES && HOLDS ->  /* confirmed, whatever the answer was */
        only_the_owner_writes(); finish_step(); reply(finishing) }
    :: atomic { at == ending && MAY_PAY_AGAIN && HOLDS -> failure = none; at = paying }
    :: atomic { at == ending && failure != none -> leave() }  /* the step raises */
    /* The answer comes after the step's end. If it is a failure, the step is unfinished again. */
    :: atomic { at == finishing && unanswered && ACCEPTED && HOLDS -> only_the_owner_writes(); unanswered = false }
    :: atomic { at == finishing && unanswered && failure != none && HOLDS ->
        only_the_owner_writes(); unanswered = false; finished = false; unfinished = true; leave() }
    :: atomic { at == finishing && unanswered -> leave() }
    :: atomic { at == finishing && MAY_END && HOLDS -> only_the_owner_writes(); record_done(); reply(releasing) }
    /* One commit ends the first task and claims the second. If that is refused, it is the commit above. */
    :: atomic { at == finishing && !second && MAY_GO_ON && HOLDS ->
        only_the_owner_writes(); record_done();
        second = true; done = false; checkpoint = false; finished = FINISHED_AT_FIRST; wrote = false;
        checks = 0; starts = 0; carts = 0; orders = 0; resumed = false;
        may_ask = false; by_person = false; person_clicked = false;
        reply(seated) }
    :: atomic { at == releasing && HOLDS ->
        only_the_owner_writes(); nothing_is_lost(); revive(); MOVE(held, released, available); lease = 0; leave() }

    /* A hand-off. The person may pay, and the worker then clicks Pay all the same. */
#if FAULTS <= 2  /* with more, the search would not fit in memory */
    :: atomic { at == beginning && !finished && may_ask && HOLDS ->
        only_the_owner_writes(); may_ask = false; driving = true; reply(asking) }
    :: atomic { driving && !person_clicked && HOLDS ->
        only_the_owner_writes(); person_clicked = true; person_sends = true; wrote = true;
        by_person = PERSONS_WRITE_IS_STORED; recent = PERSONS_WRITE_IS_STORED; reply(at) }
    :: atomic { person_sends && GATE_OPEN -> the_site_is_reached(); send_order(); person_sends = false }
    :: atomic { at == asking && failure == rejected && HOLDS ->  /* so either of them may pay */
        only_the_owner_writes(); by_person = false; person_clicked = false; failure = none }
    :: atomic { at == asking -> driving = STILL_DRIVING; at = beginning }  /* answered, declined, or out of time */
    :: atomic { at == paying && REPEATS_A_PERSON -> at = refused }
    :: atomic { at == refused && CHECK_PASSES && HOLDS -> only_the_owner_writes(); finish_step(); reply(finishing) }
    :: atomic { at == refused -> leave() }  /* the step raises */
#endif

    /* A lease that verifies: it looks at the site, then resolves or just leaves. */
    :: atomic { at == looking && GATE_OPEN -> the_site_is_reached(); saw_order = orders > 0; at = resolving }
#ifdef NO_REFUSAL
    :: atomic { at == looking && GATE_OPEN -> send_order(); at = resolving }  /* the page submits again */
#else
#endif
    :: atomic { at == resolving && MAY_RESOLVE && HOLDS ->
        only_the_owner_writes(); revive(); MOVE(held, verdict, held); one_verdict();
        finished = saw_order; starts = saw_order; saw_order = false; reply(beginning) }
    :: atomic { at == resolving && HOLDS ->
        only_the_owner_writes(); revive();
        if
        :: verifying -> MOVE(held, released, manual_review); the_review_stays_open()
        :: overruled && !done && (checkpoint || finished) -> MOVE(held, released, resume_pending)
        :: else -> nothing_is_lost(); MOVE(held, released, available)
        fi;
        overruled = false; lease = 0; leave() }

    /* The heartbeat. Its deadline counts from the sending, however late the reply comes. */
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
        :: IN_DOUBT -> MOVE(inspected, decided, manual_review);
           if
           :: verifying -> the_review_stays_open()
           :: else -> verdicts = 0; page_held = CAN_VERIFY
           fi
        :: !IN_DOUBT && AWAITED && !done -> MOVE(inspected, decided, resume_pending)
        :: else -> nothing_is_lost(); MOVE(inspected, decided, available)
        fi;
        overruled = false; lease = 0; mine = 0; at = idle }
    :: atomic { at != idle && !HOLDS -> mine = 0; at = idle }
    :: atomic { at != idle && FAULT;  /* crashed, or its reply was lost */
        recoverer_lapsed = recoverer_lapsed || mine == token; mine = 0; at = idle }
    :: atomic { at == idle && state == resume_pending && FAULT;  /* nobody came back: a new incident */
        if
        :: wrote -> MOVE(resume_pending, decided, manual_review); verdicts = 0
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

active proctype site() {
end:
    do
    :: atomic { on_its_way -> on_its_way = false; orders++ }
    :: atomic { on_its_way && FAULT; on_its_way = false }  /* it never arrives */
    /* It fails. To an owner that is gone, that is the same as the two above. */
    :: atomic { on_its_way && failure == none && !owner_gone && FAULT;
        if
        :: on_its_way = false; failure = rejected
        :: on_its_way = false; failure = unknown
        :: failure = unknown  /* a gateway gives up, and the site still acts */
        :: unfinished -> on_its_way = false; failure = concealed
        fi }
    od
}

/* A verdict during a lease leaves the state alone. The lease's end takes the profile where the verdict says. */
inline rule(awaited) {
    if
    :: awaited && MOVE(manual_review, verdict, resume_pending)
    :: !awaited && MOVE(manual_review, verdict, available)
    :: MOVE(held, verdict, held); overruled = true
    :: MOVE(suspected_stale, verdict, suspected_stale); overruled = true
    fi
}

/* Looks at the site before each verdict, once it has acted. */
active proctype person() {
    bool visited, resumes;
end:
    do
    :: atomic { !visited && MOVE(manual_review, granted, held); token++; visited = true };
       atomic { MOVE(held, released, manual_review) }
    :: atomic { !on_its_way && (state == manual_review || verifying && state != quarantined) ->
        if
        :: done = true  /* done, or cancel */
        :: orders == 0 -> done = false; checkpoint = false; finished = false; wrote = false; starts = 0  /* retry */
        :: orders > 0 || !finished ->  /* resume, with --step-done if the order is there */
           done = false; finished = orders > 0; starts = orders; resumes = true
        fi;
        rule(resumes); one_verdict(); carts = 0; resumes = false }
    od
}

ltl nothing_is_stuck { <> [] (done && state == available) }
