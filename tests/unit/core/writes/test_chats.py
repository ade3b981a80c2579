from profilelease.core.writes import chats, ledger
from profilelease.core.writes.chats import Sent
from profilelease.core.writes.ledger import Ledger, Risk, Write, WriteOutcome


def test_a_rejected_repeat_does_not_make_a_chat_forget_its_first():
    first = Sent("first", "order", 1, WriteOutcome.ACCEPTED)
    kept = chats.remember(chats.remember([], first), Sent("second", "order", 2))
    assert len(kept) == 2
    assert chats.remember(kept, Sent("second", "order", 3, WriteOutcome.REJECTED)) == (first,)


def test_what_is_remembered_is_bounded_in_number_and_in_time():
    many = [Sent(str(number), "order", number) for number in range(chats.MAX_KEPT)]
    assert chats.remember(many, new := Sent("new", "order", 1000)) == (*many[1:], new)
    assert chats.remember(many, late := Sent("late", "order", 1000 + chats.KEPT_S)) == (late,)


def test_a_report_accounts_for_a_weighty_write_only_if_it_told_of_its_answer():
    def write(name, risk, status):
        outcome = {200: WriteOutcome.ACCEPTED, 502: WriteOutcome.UNKNOWN}.get(status)
        return Write(id=name, method="POST", url="/", risk=risk, why="", status=status, outcome=outcome)

    writes = (
        write("poll", Risk.PLAIN, None),
        write("told", Risk.SENSITIVE, 200),
        write("untold", Risk.SENSITIVE, 200),
        write("error", Risk.SENSITIVE, 502),
    )
    left = ledger.reported(Ledger(writes=writes), {"told", "error"}).writes
    assert [each.id for each in left] == ["untold", "error"]
