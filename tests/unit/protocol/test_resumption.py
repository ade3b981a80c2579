from profilelease.protocol.resumption import MAX_KEPT_BYTES, Sent


def test_exactly_what_the_other_end_lacks_is_sent_again():
    sent = Sent()
    assert sent.after(0) == []
    for message in (b"a", b"b", b"c"):
        sent.add(message)
    assert [sent.after(count) for count in (0, 2, 3)] == [[b"a", b"b", b"c"], [b"c"], []]
    assert [sent.after(count) for count in (-1, 4)] == [None, None]


def test_a_gap_is_never_passed_over():
    sent = Sent()
    sent.add(large := bytes(MAX_KEPT_BYTES + 1))
    assert sent.after(0) == [large]
    sent.add(b"next")
    assert (sent.after(0), sent.after(1)) == (None, [b"next"])
