"""What must be true of a trial. It goes by the application's database and the edges that the worker reached."""

NO_RULES, RULES, ONCE = SETUPS = ("no rules", "offered rules", "rules and once")
MAX_SHARE_FOR_PEOPLE = 0.05


def not_exactly(times, fate):
    if fate.ending.split()[0] not in ("done", "AlreadyDone"):
        yield f"it ended with {fate.ending}"
    if fate.times_done != times:
        yield f"it was done {fate.times_done} times"


def problems_of_failure(setup, failure):
    yield from not_exactly(1, failure)
    if failure.actions > 1:
        yield f"the application got the action {failure.actions} times"
    if setup == ONCE:
        yield from (f"a needless review: {incident['reason']}" for incident in failure.reviews)


def problems(application, setup, trial):
    yield from not_exactly(trial.job == "write", trial)
    if surely_in_sensitive_step(trial) and not (trial.reviews or trial.checks):
        yield "it stopped inside a sensitive step, and nobody looked"
    if setup == RULES:
        for incident in trial.reviews:
            if not is_real_doubt(application, trial, incident):
                yield f"a needless review: {incident['reason']}"
    if trial.check and not trial.checks:
        yield "the task was not let in to check"
    if trial.answered_first not in (None, "person", "task"):
        yield f"the verdict came from {trial.answered_first}"


def surely_in_sensitive_step(trial):
    last = trial.edges[-1]
    waited_there = last == trial.edge and trial.delay_s is None
    return last in ("start of act", "start of check") or (
        last in ("end of act", "end of check") and waited_there
    )


def is_real_doubt(application, trial, incident):
    last = trial.edges[-1]
    waited_there = trial.delay_s is None  # otherwise the mark that follows the edge may have been made
    if last in ("start of act", "end of act") or (last == "before act" and not waited_there):
        return True
    writes = incident["evidence"]["writes"]
    prepared = any(application.is_preparation(write["method"], write["url"]) for write in writes)
    return prepared and "after checkpoint" not in trial.edges


def too_many_for_people(trials):
    kills, reviews = sum(trial.kills for trial in trials), sum(len(trial.reviews) for trial in trials)
    if reviews and reviews >= MAX_SHARE_FOR_PEOPLE * kills:
        yield f"{reviews} of {kills} kills reached a person"
