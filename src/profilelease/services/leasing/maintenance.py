"""Leases for work on a profile's files, with no browser."""

import contextlib
from collections.abc import Callable, Iterator

from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.records import Profile
from profilelease.protocol.errors import Busy, LeaseLost, StoreUnavailable
from profilelease.services import snapshotting
from profilelease.services.context import Fleet, new_id
from profilelease.services.holder import LOCK_WAIT_S, Holder
from profilelease.services.leasing import acquiring, prepare
from profilelease.storage.install import finish_restore


@contextlib.contextmanager
def prepared_lease(fleet: Fleet, name: str, *, wait_s: float = 0) -> Iterator[Holder]:
    """With the directory lock held and the newest files in place. A roaming profile is published afterwards."""

    def preflight(profile: Profile) -> acquiring.Preparation:
        prepare.check_reachable(fleet, profile)
        return prepare.lock_and_update

    with _acquire(fleet, name, preflight, wait_s) as holder:
        try:
            yield holder
        finally:
            if not holder.heartbeat.lost:
                if holder.roams and holder.profile.copy and not holder.profile.copy.published:
                    snapshotting.take_if_possible(holder, "after maintenance", clean=True)
                holder.release()


@contextlib.contextmanager
def unprepared_lease(
    fleet: Fleet, name: str, check: Callable[[Profile], None] = lambda _: None
) -> Iterator[Holder]:
    """Granted while the profile is available or in review, after any recovery, unless `check` raises.

    It records no directory lock. However it ends, the store's idea of where the newest files are is unchanged.
    """

    def preflight(profile: Profile) -> acquiring.Preparation:
        check(profile)
        return lambda holder: None

    with _acquire(fleet, name, preflight, 0) as holder:
        try:
            yield holder
        except BaseException:
            with contextlib.suppress(LeaseLost, StoreUnavailable):  # then it lapses, and is recovered
                holder.release()
            raise
        holder.release()


def lock_directory(holder: Holder) -> None:
    """Gain the right to change the files."""
    if not holder.lock.acquire(LOCK_WAIT_S):
        raise Busy(
            f"Another process holds {holder.directory}. Next: profilelease doctor DIR", profile=holder.name
        )
    holder.commit(leases.check_token)
    finish_restore(holder.directory)


def _acquire(fleet: Fleet, name: str, preflight: acquiring.Preflight, wait_s: float) -> Holder:
    request = LeaseRequest(id=new_id(), owner=fleet.owner(), kind=LeaseKind.MAINTENANCE)
    return acquiring.Search(fleet, request, name, None, preflight).run(wait_s)
