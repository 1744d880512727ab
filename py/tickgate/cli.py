"""The `tickgate` command."""

import argparse
import io
import json
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ._tickgate import Policy, ServerBudget, SharedBudget, __version__
from .errors import SharingError, TickgateError

if TYPE_CHECKING:
    from ._tickgate import LimitSnapshot

BAR_WIDTH = 20
Budget = SharedBudget | ServerBudget


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(math.ceil(seconds), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def title(budget: Budget) -> str:
    return f"{budget.policy}, {budget.scope} {budget.label!r}"  # repr disarms control characters


def bar(used: int, size: int) -> str:
    filled = min(BAR_WIDTH, math.ceil(BAR_WIDTH * used / max(size, 1)))
    return f"[{'#' * filled:.<{BAR_WIDTH}}] {used:>6}/{size:<6}"


def describe(limit: "LimitSnapshot") -> str:
    used, size, reset = limit["used"], limit["size"], limit["reset"]
    notes = [
        used and ("held" if reset == math.inf else f"resets in {duration(reset)}"),
        limit["keys"] and f"fullest of {limit['keys']} keys",
        limit["paused"] and f"PAUSED for {duration(limit['paused'])}",
    ]
    return f"{bar(used, size)} {', '.join(note for note in notes if note)}".rstrip()


def describe_hosts(budget: ServerBudget) -> Iterator[str]:
    for host in budget.hosts():
        since = f" for {duration(host['age'])}" * (host["state"] != "live")
        yield f"  host {host['host']!r}, pid {host['pid']}: {host['state']}{since}"
        for lease in host["leases"]:
            usage = bar(lease["used"], lease["leased"])
            yield f"    {lease['limit']:22} {usage} leased, of {lease['size']}"


def as_table(budgets: list[Budget]) -> str:
    lines = []
    for budget in budgets:
        lines.append(title(budget))
        if isinstance(budget, ServerBudget):
            lines += describe_hosts(budget)
        else:
            lines += (f"  {name:24} {describe(limit)}" for name, limit in budget.snapshot())
    return "\n".join(lines) or "No shared budgets yet."


def as_json(budgets: list[Budget]) -> str:
    def rows(budget: Budget) -> Iterator[dict[str, object]]:
        owner = {"policy": budget.policy, "label": budget.label}
        if isinstance(budget, ServerBudget):
            yield from ({**owner, **host} for host in budget.hosts())
            return
        for name, limit in budget.snapshot():
            reset = None if limit["reset"] == math.inf else limit["reset"]
            yield {**owner, "limit": name, **limit, "reset": reset}

    return json.dumps([row for budget in budgets for row in rows(budget)])


def chosen(args: argparse.Namespace) -> tuple[list[Budget], list[SharingError]]:
    on_machine, errors = SharedBudget.all(args.dir)
    budgets = list[Budget](on_machine)
    if url := args.server or os.environ.get("TICKGATE_SERVER"):
        try:
            budgets += ServerBudget.all(url)
        except SharingError as error:
            errors.append(error)
    labels = {
        (scope, label) for scope in ("account", "ip") if (label := vars(args)[scope]) is not None
    }
    return [
        budget
        for budget in budgets
        if args.policy in (None, budget.policy)
        and (not labels or (budget.scope, budget.label) in labels)
    ], errors


def complain(errors: Sequence[object]) -> int:
    for error in errors:
        print(f"tickgate: {error}", file=sys.stderr)
    return 1 if errors else 0


def status(args: argparse.Namespace) -> int:
    def show(before: str) -> int:
        budgets, errors = chosen(args)
        print(before + (as_json if args.json else as_table)(budgets), flush=True)
        return complain(errors)

    clear = "\x1b[H\x1b[J" if sys.stdout.isatty() and not args.json else ""
    while args.watch:
        show(clear)
        time.sleep(1)
    return show("")


def reset(args: argparse.Namespace) -> int:
    budgets, errors = chosen(args)
    if args.damaged:
        for path in (error.path for error in errors if error.is_damage):
            Path(path).unlink()
            print(f"Deleted {path}")
        _, errors = chosen(args)
        return complain(errors)
    if args.policy is None and not args.all:
        return complain(["say what to reset: a policy's name, --all or --damaged"])
    for budget in budgets:
        budget.reset()
        print(f"Reset {title(budget)}")
    return complain(errors or ([] if budgets or args.all else ["no shared budget matches"]))


def venues(_: argparse.Namespace) -> int:
    for name in Policy.venues():
        print(f"{name:20} {' '.join(Policy.venue(name).tiers)}".rstrip())
    return 0


def show(args: argparse.Namespace) -> int:
    print(Policy.venue(args.venue).text, end="")
    return 0


def export(args: argparse.Namespace) -> int:
    load = Policy.venue if args.policy in Policy.venues() else Policy.load
    print(load(args.policy, args.tier).to_c(), end="")
    return 0


def check(args: argparse.Namespace) -> int:
    policy = Policy.load(args.file)
    sharing = f"shared as {policy.name!r}" if policy.name else "never shared, as it has no name"
    counts = f"{len(policy.limits)} limits, {len(policy.routes)} routes, {len(policy.tiers)} tiers"
    print(f"{args.file} is valid: {counts}; {sharing}")
    return 0


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="tickgate", description="Shared budgets and policy files.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for run, purpose in {
        status: "show each shared limit's usage, time to reset and pause",
        reset: "forget a shared budget's usage, pauses and sizes; the venue will not",
        venues: "list the presets and their tiers",
        show: "print a preset's policy file, ready to edit",
        check: "check a policy file",
        export: "print a preset or a policy file as C constants, for microcontrollers",
    }.items():
        parsers[run] = commands.add_parser(run.__name__, help=purpose, description=purpose)
        parsers[run].set_defaults(run=run)
    for command in (parsers[status], parsers[reset]):
        command.add_argument("policy", nargs="?", help="only this policy's budgets")
        command.add_argument("--account", metavar="LABEL", help="only this account's")
        command.add_argument("--ip", metavar="LABEL", help="only this address's")
        command.add_argument("--dir", help="where state is kept; default: as for limiters")
        command.add_argument("--server", metavar="URL", help="its hosts too; or TICKGATE_SERVER")
    parsers[status].add_argument("--watch", action="store_true", help="again each second")
    parsers[status].add_argument("--json", action="store_true", help="as one line of JSON")
    parsers[reset].add_argument("--all", action="store_true", help="every budget")
    parsers[reset].add_argument("--damaged", action="store_true", help="delete damaged files")
    parsers[show].add_argument("venue", metavar="VENUE")
    parsers[check].add_argument("file", metavar="FILE")
    parsers[export].add_argument("policy", metavar="VENUE|FILE")
    parsers[export].add_argument("--tier")
    return root


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may be in any script.
    try:
        return int(args.run(args))
    except (KeyboardInterrupt, BrokenPipeError):
        return 0
    except (TickgateError, OSError) as error:
        return complain([error])
