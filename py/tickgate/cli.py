"""The `tickgate` command."""

import argparse
import io
import json
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ._tickgate import Policy, SharedBudget, __version__
from .errors import SharingError, TickgateError

if TYPE_CHECKING:
    from ._tickgate import LimitSnapshot

BAR_WIDTH = 20


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(math.ceil(seconds), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def title(budget: SharedBudget) -> str:
    return f"{budget.policy}, {budget.scope} {budget.label!r}"  # repr disarms control characters


def describe(limit: "LimitSnapshot") -> str:
    used, size, reset = limit["used"], limit["size"], limit["reset"]
    filled = min(BAR_WIDTH, math.ceil(BAR_WIDTH * used / max(size, 1)))
    notes = [
        used and ("held" if reset == math.inf else f"resets in {duration(reset)}"),
        limit["keys"] and f"fullest of {limit['keys']} keys",
        limit["paused"] and f"PAUSED for {duration(limit['paused'])}",
    ]
    bar = "#" * filled + "." * (BAR_WIDTH - filled)
    return f"[{bar}] {used:>6}/{size:<6} {', '.join(note for note in notes if note)}".rstrip()


def as_table(budgets: list[SharedBudget]) -> str:
    lines = []
    for budget in budgets:
        lines.append(title(budget))
        lines += (f"  {name:24} {describe(limit)}" for name, limit in budget.snapshot())
    return "\n".join(lines) or "No shared budgets yet."


def as_json(budgets: list[SharedBudget]) -> str:
    rows = [
        {"policy": budget.policy, "label": budget.label, "limit": name, **limit}
        | ({"reset": None} if limit["reset"] == math.inf else {})
        for budget in budgets
        for name, limit in budget.snapshot()
    ]
    return json.dumps(rows)


def chosen(args: argparse.Namespace) -> tuple[list[SharedBudget], list[SharingError]]:
    budgets, errors = SharedBudget.all(args.dir)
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
