"""A case: a site and a worker, composed from independent choices by one seed."""

import random
from dataclasses import dataclass, field, fields, replace


def one_of(**weights):
    """The first is the plainest, and is the default."""
    return field(default=next(iter(weights)), metadata=weights)


@dataclass(frozen=True)
class Case:
    seed: int = 0

    # The page. A click sends its order, except that `autosave` and `leaving` save what was typed.
    send: str = one_of(fetch=3, form=3, frame=1, beacon=1, worker=1, outbox=3, timer=1, autosave=1, leaving=1)
    path: str = one_of(sensitive=1, ordinary=1)
    host: str = one_of(page=4, subdomain=1, other_site=1)
    header: str = one_of(none=3, idempotency_key=1, authorization=1)
    body: str = one_of(fixed=2, new_token=2, new_id=1)  # a token for each load, or an id for each call
    first: str = one_of(nothing=3, own_token=1, others_token=1)  # a card's token, before the order
    redirect: str = one_of(none=3, after=1, before=1)  # 303 to a receipt, or 307 to the real address

    # What else the page sends. An ad tag has the page's URL in its query.
    noise: str = one_of(none=2, own=2, third_party=1, ad_tag=1)
    noise_at: str = one_of(click=2, load=1, intervals=1)
    noise_by: str = one_of(fetch=2, beacon=1)
    noise_fault: str = one_of(none=4, unreachable=1, hang=1, rejected=1, error=1)

    # What becomes of the order. "Before" and "after" are said of the site's acting on it.
    fault: str = one_of(
        none=5,
        slow=1,
        unreachable=3,
        hang_before=1,
        hang_after=1,
        close_before=1,
        close_after=1,
        rejected=2,
        error_before=2,
        error_after=2,
        error_then_acts=1,
        error_in_200=1,
        login_ended=1,
    )
    fails: str = one_of(once=4, twice=1)
    connections: str = one_of(closed=1, reused=1)
    retry: str = one_of(nobody=5, page=2, click=1, reload=1, reopen=1)  # the last three are the worker's

    # The worker. One that `waits` stays until the site has been tried, but still does not look.
    marks: str = one_of(once=2, step=1, none=1)
    after_click: str = one_of(goes_on=2, waits=1)
    kill: str = one_of(never=6, opened=1, clicked=1, received=2, acted=1, marked=1)
    kill_comes: str = one_of(at_once=2, soon=1, later=1)
    victim: str = one_of(worker=2, worker_and_guard=1)
    in_review: str = one_of(nothing=2, login_check=1)  # what happens before the person's verdict

    # The first attempt hands its tab to a person, and then orders whatever they have done.
    hand_off: str = one_of(none=12, person_orders=2, person_orders_and_goes=1, person_looks=1)

    # Add a choice here, at the end, so that a seed keeps the others.

    @property
    def person_orders(self):
        return self.hand_off.startswith("person_orders")

    @property
    def is_form(self):
        return self.send in ("form", "frame")

    @property
    def is_beacon(self):
        return self.send in ("beacon", "leaving")

    @property
    def is_typed(self):
        return self.send in ("autosave", "leaving")

    @property
    def unusual(self):
        """The choices that are not the plainest."""
        return {each.name: value for each in CHOICES if (value := getattr(self, each.name)) != each.default}

    def __str__(self):
        return " ".join(f"{name}={value}" for name, value in self.unusual.items()) or "the plainest case"


CHOICES = [each for each in fields(Case) if each.metadata]


def generate(seed, **fixed):
    """Each choice is drawn even if it is `fixed`, so that the others stay as they were."""
    dice = random.Random(seed)
    drawn = {each.name: dice.choices(list(each.metadata), each.metadata.values())[0] for each in CHOICES}
    return _possible(Case(seed, **drawn | fixed))


def _possible(case):
    """Make plain each choice that cannot bear on this case."""
    moot = {
        "header": case.is_form or case.is_beacon,
        "first": case.send == "leaving",
        "retry": case.retry == "page" and (case.is_form or case.is_beacon or case.send == "outbox"),
        "after_click": case.send == "leaving",
        "fails": case.fault in ("none", "slow"),
        **dict.fromkeys(("noise_at", "noise_by", "noise_fault"), case.noise == "none"),
        **dict.fromkeys(("kill_comes", "victim"), case.kill == "never"),
    }
    return replace(case, **{each.name: each.default for each in CHOICES if moot.get(each.name)})
