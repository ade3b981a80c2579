from profilelease.core.writes import ledger
from profilelease.core.writes.ledger import Ledger, Risk, Write, WriteOutcome


def test_the_ledger_stays_bounded_under_5xx():
    book = Ledger()
    for n in range(1000):
        book = ledger.record(
            book, Write(id=str(n), method="POST", url="https://a.example/poll", risk=Risk.PLAIN, why="")
        )
        book = ledger.answer(book, str(n), 504, WriteOutcome.UNKNOWN)
    assert len(book.writes) <= ledger.MAX_WRITES + 1
