import asyncio

from profilelease.server.leases.remote_lease import MAX_KEPT_BYTES, MAX_KEYS, Replies


def counting(reply):
    async def make():
        make.count += 1
        await asyncio.sleep(0)
        return reply

    make.count = 0
    return make


def test_a_mark_is_made_once_even_if_its_first_sender_hung_up():
    async def scenario():
        replies, make = Replies(), counting({"task": "b"})
        first = asyncio.create_task(replies.once("key", make))
        await asyncio.sleep(0)
        first.cancel()
        return await replies.once("key", make), await replies.once("key", make), make.count

    assert asyncio.run(scenario()) == ({"task": "b"}, {"task": "b"}, 1)


def test_a_mark_whose_reply_was_dropped_for_room_is_refused_and_not_made_again():
    async def scenario():
        replies, make = Replies(), counting({"data": "x" * MAX_KEPT_BYTES})
        await replies.once("large", make)
        await replies.once("next", counting({}))
        return (await replies.once("large", make))["error"], make.count

    assert asyncio.run(scenario()) == ("InvalidInput", 1)


def test_only_the_latest_keys_are_remembered():
    async def scenario():
        replies, make = Replies(), counting({})
        for number in [*range(2 * MAX_KEYS), MAX_KEYS, 0]:
            await replies.once(str(number), make)
        return make.count

    assert asyncio.run(scenario()) == 2 * MAX_KEYS + 1
