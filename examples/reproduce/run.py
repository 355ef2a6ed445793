"""From nothing to the tables in docs/results.md. Stop it at any time; the same command resumes."""

import argparse
from pathlib import Path

import measuring
import problem_sets
import teachers
from measuring import NONE, UNTRAINED

CONTROLS = ["ordinary-rl", "allspark-rl-only"]


def rows(out: Path) -> list[tuple[str, str]]:
    """Students and their teachers."""
    trained = [*CONTROLS, *[teachers.WARM_START] * teachers.rl_was_kept(out), "shipped"]
    return [
        *(("360M", each) for each in [NONE, UNTRAINED, *trained, "second-seed", "varied"]),
        *(("135M", each) for each in [NONE, UNTRAINED, *trained]),
        *(("1.7B", each) for each in [NONE, "shipped"]),
        *((NONE, each) for each in [*trained, "second-seed", "varied"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds svamp/ and gsm8k/")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"))
    parser.add_argument("--teacher", choices=teachers.RECIPES, help="only train this one")
    arguments = parser.parse_args()
    out = arguments.out.resolve()

    problem_sets.write_all(arguments.data, out / "problems")
    if arguments.teacher:
        teachers.train_teacher(arguments.teacher, out)
        print(out / "teachers" / arguments.teacher)
        return
    for name in teachers.RECIPES:
        teachers.train_teacher(name, out)
    for student, teacher in rows(out):
        measuring.measure(out, student, teacher, limit=300 if student == "1.7B" else None)
    print(*measuring.table(out, rows(out)), sep="\n")
    if not teachers.rl_was_kept(out):
        print("\nRL did not beat the warm start on the panel, so `shipped` is the warm start only.")


if __name__ == "__main__":
    main()
