"""One round of recoveries and uploads, for `recover`. Nothing depends on anyone making rounds."""

from profilelease.fleet import screenshot_files
from profilelease.fleet.context import Fleet
from profilelease.fleet.lease.acquiring import IMMINENT_S
from profilelease.fleet.recovery import lapsed_leases
from profilelease.fleet.recovery.lapsed_leases import Report
from profilelease.fleet.roaming import uploads
from profilelease.host import clock


def make_round(fleet: Fleet, name: str | None = None, *, watching: bool = False) -> dict[str, Report]:
    """`watching`: another round follows soon, so this one need not wait for other recoverers."""
    reports: dict[str, Report] = {}

    def nothing_imminent() -> bool:
        latest = {name: lapsed_leases.recover(fleet, name)} if name else lapsed_leases.sweep(fleet)
        decided = {each: report for each, report in reports.items() if report.decided}
        reports.clear()
        reports.update(latest | decided)
        return watching or not any(report.imminent for report in latest.values())

    clock.wait_until(nothing_imminent, IMMINENT_S)
    screenshot_files.remove_closed(fleet, name)
    if fleet.shared:
        for each, why in uploads.upload_all(fleet, name, watching=watching).items():
            reports[each] = reports.get(each, Report())._replace(waiting=why)
    return reports
