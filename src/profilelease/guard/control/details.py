"""What a worker is told about its lease."""

from profilelease.core.leasing import admission
from profilelease.core.records import Incident
from profilelease.core.writes.approvals import MAX_APPROVALS_IN_A_ROW
from profilelease.guard.addresses import Addresses
from profilelease.protocol.results import Doubt, DoubtedWrite, Grant, Summary
from profilelease.services.holder import Holder


def details(holder: Holder, addresses: Addresses) -> Grant:
    terms = holder.lease.terms
    approvals_s = MAX_APPROVALS_IN_A_ROW * terms.approve_within_s if terms.approve else 0
    return Grant(
        *summary(holder),
        control=addresses.control_address,
        patience_s=terms.ttl_s + terms.grace_s + approvals_s,
        cdp_url=addresses.cdp_url,
        debugger_address=addresses.debugger_address,
        executable_path=str(addresses.shim),
        user_data_dir=str(holder.directory),
        proxy_url=addresses.proxy_url,
    )


def summary(holder: Holder) -> Summary:
    task = holder.task
    return Summary(
        profile=holder.name,
        task=task.id if task and task.named else None,
        token=holder.token,
        attempt=task.attempts if task else 1,
        resume=admission.resume_point(task),
        finished=tuple(task.ledger.finished) if task else (),
        doubt=_doubt(holder.doubt) if holder.doubt else None,
    )


def _doubt(incident: Incident) -> Doubt:
    writes = tuple(DoubtedWrite(w.method, w.url, w.operation, w.status) for w in incident.evidence.writes)
    return Doubt(incident.id, incident.reason or "", incident.evidence.unfinished_steps[0], writes)
