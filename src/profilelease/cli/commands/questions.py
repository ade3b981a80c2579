"""The questions that tasks ask a person."""

import click

from profilelease.cli.group import cli, json_option, open_fleet
from profilelease.cli.output import local_time, print_json, print_line, print_table
from profilelease.host.machine import user_name


@cli.command("questions")
@json_option
def list_questions(as_json: bool) -> None:
    """List the questions that tasks wait on."""
    from profilelease.services import questions

    waiting = questions.waiting(open_fleet())
    if as_json:
        return print_json(waiting)
    if not waiting:
        return print_line("No task waits for an answer.")
    print_table(
        ("ID", "PROFILE", "TASK", "SINCE", "WANTS", "THE TASK SAYS"),
        [
            (q.id, q.profile, q.task, local_time(q.asked_at), "reply" if q.reply else "tab", q.message)
            for q in waiting
        ],
    )
    if (first := waiting[0]).reply:
        return print_line(f"Next: profilelease answer {first.id}")
    return print_line(
        f"Next: open /questions/{first.id} in the console. Only a server on the host of {first.owner} has the tab."
    )


@cli.command()
@click.argument("question_id", metavar="ID")
@click.option(
    "--text", metavar="TEXT", help="The reply. If one is wanted and this is left out, it is asked for."
)
@click.option("--decline", is_flag=True, help="Give no answer. The task gets the error NoAnswer.")
@click.option(
    "--note", metavar="TEXT", default="", help="Why. It goes into the trail, so put no secret in it."
)
@json_option
def answer(question_id: str, text: str | None, decline: bool, note: str, as_json: bool) -> None:
    """Answer a task's question, so that it goes on."""
    from profilelease.core.leasing import asking
    from profilelease.services import questions

    fleet = open_fleet()
    question = questions.find(fleet, question_id)
    if question.reply and text is None and not decline:  # which keeps it out of the shell's history
        asking.check_waiting(fleet.store.read(question.profile), question)
        text = click.prompt(f"The task says “{question.message}”. Your reply", err=True)
    view = questions.answer(fleet, question_id, by=user_name(), text=text, decline=decline, note=note)
    if as_json:
        print_json(view)
    else:
        print_line(f"{view.status.capitalize()}: the question of '{view.profile}'.")
