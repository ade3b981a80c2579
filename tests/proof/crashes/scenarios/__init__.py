"""What the sweep can interrupt, by the names that --scenario takes."""

from tests.proof.crashes.scenarios import commands, files, restores

COMMANDS = {
    "lease": commands.Lease,
    "next-task": commands.NextTask,
    "recovery": commands.Recovery,
    "snapshot": commands.Snapshot,
    "restore": commands.Restore,
    "upgrade": commands.Upgrade,
    "migrate": commands.Migrate,
}
PARTS = {
    "take-files": files.Take,
    "take-many-files": files.TakeInParts,
    "restore-files": files.Restore,
    "restore-files-on-mount-point": files.RestoreOnMountPoint,
    "restore-files-under-read-only-parent": files.RestoreUnderReadOnlyParent,
    "restore-profile": restores.Restore,
    "restore-missing-profile": restores.RestoreMissing,
    "restore-roaming-profile": restores.RestoreRoaming,
}
SCENARIOS = COMMANDS | PARTS
