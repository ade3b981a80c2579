"""Hurts real workers on real browsers, and shows each recovery. Run it with `make demo`."""

import argparse
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from demo_stage import (
    COLOURS,
    PATIENCE_S,
    cli,
    console,
    heading,
    proxy_to,
    report,
    say,
    say_states,
    short,
    until,
)
from shop import Shop

EXAMPLES = Path(__file__).resolve().parent
TASKS = ("order-1", "order-2", "order-3", "order-4", "order-5", "order-6", "order-7", "order-8")
VERIFY = "--verify-after=1"  # this shop lists an order at once; a real one needs longer


class Demo:
    def __init__(self, shop, cleanup):
        self.shop, self.cleanup = shop, cleanup

    def start(self, profile, task, *flags, stop_at=None):
        """Start a worker. With `stop_at`, return once it stands at that point."""
        command = [sys.executable, EXAMPLES / "demo_worker.py", self.shop.url, profile, task, *flags]
        command += ["--stop-at", stop_at] if stop_at else []
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.cleanup.callback(worker.kill)
        if stop_at and (said := worker.stdout.readline().strip()) != stop_at:
            sys.exit(f"The worker did not get as far as '{stop_at}'. {said}")
        return worker

    def deliver_again(self, profile, task, *flags):
        say("next", f"{task} goes to a new worker: {last_words(self.start(profile, task, *flags))}")

    def set_up(self, proxy_url):
        heading(f"Two browser profiles log in to a shop at {self.shop.url}")
        say(
            "the shop",
            "rotates its session cookie on each visit, and takes every repeated payment as an order",
        )
        self.add_rules()
        logins = []
        for profile in ("ann", "ben"):
            cli("add", profile, "--account", profile, "--proxy", proxy_url)
            logins.append(self.start(profile, f"log-in-{profile}"))
        for worker in logins:
            if (said := last_words(worker)) != "logged in":
                sys.exit(said)

    def add_rules(self):
        say("its pages", "write all the time. These rules name the noise; any other write is still doubted")
        site = f"{self.shop.host}:{self.shop.port}"
        for rule in (
            f"{site}/ajax --method POST --operation heartbeat",  # the same URL also ships free samples
            *(
                f"{site}{path} --method POST"
                for path in ("/analytics", "/track", "/updates", "/orders/search")
            ),
            f"ws://{site}",
        ):
            cli("rules", "add", "harmless", *rule.split())
            say("rule", f"profilelease rules add harmless {rule}", "magenta")

    def killed_early(self):
        heading("1. A worker is killed before it has touched the account")
        worker = self.start("ann", "order-1", stop_at="leased")
        token = report("show", "ann")["token"]
        say("fault", "kill -9 the worker of order-1", "red")
        worker.kill()
        tell_recovery("ann", token)

    def browser_killed(self):
        heading("2. The next one's browser is killed while it only reads")
        worker = self.start("ann", "order-1", stop_at="browsing")
        lease = report("show", "ann")["lease"]
        time.sleep(1)  # the promise covers a cookie that came a second before the kill
        say("fault", "kill -9 the browser", "red")
        os.kill(lease["browser_pid"], signal.SIGKILL)
        last_words(worker)
        tell_recovery("ann", lease["token"])
        self.deliver_again("ann", "order-1")

    def frozen(self):
        heading("3. A worker freezes after its checkpoint, and wakes when another has taken over")
        worker = self.start("ann", "order-2", stop_at="cart filled")
        token = report("show", "ann")["token"]
        say("fault", "kill -STOP the worker of order-2, just before it pays", "red")
        worker.send_signal(signal.SIGSTOP)
        tell_recovery("ann", token)
        self.deliver_again("ann", "order-2")
        worker.send_signal(signal.SIGCONT)
        say("fenced", f"the old worker wakes and tries to pay: {last_words(worker)}", "magenta")
        refusal = [event for event in report("log", "ann") if event["kind"] == "refused"][-1]
        now = refusal["detail"]["current_token"]
        say("trail", f"refused a write with token {refusal['token']}; the token is now {now}")

    def all_killed_paying(self):
        heading("4. Worker, guard and browser all die while a payment is unanswered")
        with self.shop.holding("POST", "/checkout") as payment:
            self.start("ann", "order-3")
            until(payment.arrived.is_set, "the payment")
            lease = report("show", "ann")["lease"]
            say("fault", "kill -9 all three, as the shop takes order-3", "red")
            for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
                for role in ("guard", "worker", "browser"):
                    os.kill(lease[f"{role}_pid"], number)
        self.deliver_again("ann", "order-3")
        tell_recovery("ann", lease["token"])
        verdict = ["resolve", "ann", "--as", "done", "--note", "The shop lists order-3"]
        cli(*verdict)
        say("verdict", shlex.join(["profilelease", *verdict]), "magenta")
        self.deliver_again("ann", "order-3")

    def checks_itself(self):
        heading("5. A task with verify_after dies as it pays, and then looks for itself")
        with self.shop.holding("POST", "/checkout") as payment:
            worker = self.start("ann", "order-4", VERIFY)
            until(payment.arrived.is_set, "the payment")
            self.kill_and_deliver_again(worker, "order-4", "as the shop takes its order")

        heading("6. Another dies in the same step, but before its click")
        worker = self.start("ann", "order-5", VERIFY, stop_at="about to pay")
        self.kill_and_deliver_again(worker, "order-5", "which has not paid")

    def kill_and_deliver_again(self, worker, task, when):
        token = report("show", "ann")["token"]
        say("fault", f"kill -9 the worker of {task}, {when}", "red")
        worker.kill()
        tell_recovery("ann", token)
        self.deliver_again("ann", task, VERIFY)
        say("now", f"ann is {report('show', 'ann')['state']}, and no person was asked", "green")

    def agent_needs_approval(self):
        heading("7. An agent marks no steps, so each of its payments waits for a person")
        self.answer_agent("gold-grinder", "deny", "--note", "Nobody asked for that")
        self.answer_agent("order-6", "approve")

    def answer_agent(self, task, answer, *note):
        run = [sys.executable, "-m", "profilelease", "run", "ann", "--task", task, "--wait", "60"]
        program = [sys.executable, EXAMPLES / "demo_agent.py", self.shop.url, task]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        agent = subprocess.Popen([*run, "--approve", "sensitive", "--", *program], text=True, **pipes)
        self.cleanup.callback(agent.kill)
        held = report("approvals", until(lambda: report("approvals"), "the agent's payment")[0]["id"])
        fields = ", ".join(f"{field['name']}={field['value']}" for field in held["fields"])
        say("held", f"{held['method']} {held['url']} with {fields}", "yellow")
        say("the shop", f"has {len(self.shop.orders(ref=task))} such orders")
        cli(answer, held["id"], *note)
        say("answer", shlex.join(["profilelease", answer, held["id"], *note]), "magenta")
        say("the agent", last_words(agent))
        say(
            "the shop",
            f"now has {len(self.shop.orders(ref=task))}, and ann is {report('show', 'ann')['state']}",
        )

    def meets_a_code(self):
        heading("8. The shop wants a one-time code, so the task asks a person for it")
        self.shop.wants_code = True
        worker = self.start("ann", "order-7")
        question = until(lambda: report("questions"), "the task's question")[0]
        say("asks", question["message"], "yellow")
        say("a phone", f"shows {(code := self.shop.codes['ann'])}")
        cli(*(answer := ["answer", question["id"], "--text", code]))
        say("answer", shlex.join(["profilelease", *answer]), "magenta")
        say("the task", last_words(worker))
        told = any(code in event["detail"].values() for event in report("log", "ann"))
        say("trail", f"says who answered, and {'has' if told else 'does not have'} the code")
        self.shop.wants_code = False

    def left_for_you(self):
        heading("9. One more worker dies as it pays. This verdict is left to you")
        with self.shop.holding("POST", "/checkout") as payment:
            worker = self.start("ben", "order-8")
            until(payment.arrived.is_set, "the payment")
            token = report("show", "ben")["token"]
            say("fault", "kill -9 the worker of order-8", "red")
            worker.kill()
            evidence = tell_recovery("ben", token)["evidence"]
        say("last URL", evidence["last_url"])
        say("last step", evidence["last_step"] + " (sensitive)" * evidence["step_was_sensitive"])
        say("picture", short(evidence["screenshot"]) if evidence["screenshot"] else "none")

    def count(self):
        """Print what the shop saw, and return whether that is as promised."""
        heading("What the shop counted")
        orders = Counter(order.ref for order in self.shop.orders())
        logins = [account for account in ("ann", "ben") if self.shop.logged_in(account)]
        kept = orders == Counter(TASKS) and len(logins) == 2
        say("orders", ", ".join(f"{task} × {orders[task]}" for task in TASKS), "green" if kept else "red")
        say("logged in", ", ".join(logins) or "nobody", "green" if kept else "red")
        return kept


def last_words(worker):
    return worker.communicate("go on\n", timeout=PATIENCE_S)[0].strip()


def tell_recovery(profile, token):
    """Wait for the decision on the lease with `token`, and print the way to it from the trail."""

    def decided():
        incident = report("show", profile)["incident"]
        return incident and incident["token"] == token and incident["outcome"] and incident

    incident = until(decided, "the decision")
    states = (event["state"] for event in report("log", profile) if event["token"] >= token)
    say_states(state for state, _ in itertools.groupby(states))
    say("cause", incident["cause"])
    say("outcome", incident["outcome"], f"bold {COLOURS.get(incident['outcome'], 'green')}")
    say("because", incident["reason"])
    return incident


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="a new folder to use in place of .demo, which is made anew")
    if not (home := parser.parse_args().home):
        shutil.rmtree(home := EXAMPLES.parent / ".demo", ignore_errors=True)
    if home.exists():
        parser.error(f"{home} exists. Name a new folder.")
    for setting in ("DATABASE", "SNAPSHOTS", "KEY"):  # the user's own fleet is left alone
        os.environ.pop(f"PROFILELEASE_{setting}", None)
    os.environ["PROFILELEASE_HOME"] = str(home.absolute())

    with Shop(noisy=True) as shop, proxy_to(shop) as proxy_url, ExitStack() as cleanup:
        demo = Demo(shop, cleanup)
        demo.set_up(proxy_url)
        demo.killed_early()
        demo.browser_killed()
        demo.frozen()
        demo.all_killed_paying()
        demo.checks_itself()
        demo.agent_needs_approval()
        demo.meets_a_code()
        demo.left_for_you()
        kept = demo.count()

    heading("See the incidents in the console")
    program = short(Path(sys.executable).with_name("profilelease"))
    console.print(f"  PROFILELEASE_HOME={shlex.quote(short(home))} {shlex.quote(program)} serve")
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
