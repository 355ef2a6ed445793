"""Train a teacher on your own reward, resume the run, and use the teacher.

    python examples/own_reward.py runs/own-reward [KEY=VALUE ...]

Each KEY=VALUE changes the recipe, as `allspark train --set` does. The run is too short to learn
much, so that it ends in a few minutes on a laptop. Interrupt it, and the same command goes on.
"""

import re
import sys

from allspark_agents import Pair, train
from allspark_agents.training import load_recipe
from allspark_agents.ui.text import printable
from allspark_agents.ui.training_view import TrainingView, outcome_lines

STEPS = 4


def closeness(response: str, answer: str) -> float:
    """1 for the right number, and less the further off the response's last number is."""
    numbers = re.findall(r"-?\d{1,9}", response)
    return 1 / (1 + abs(int(numbers[-1]) - int(answer))) if numbers else 0.0


def main(out: str, *changes: str) -> None:
    short = ["data.panel=16", "data.held_out=0", "rl.prompts=4"]
    recipe = load_recipe("tiny", data="builtin:200:easy", steps=STEPS, overrides=[*short, *changes])

    # A run pauses at its token budget, here after one update. The next call picks it up.
    paused = train(recipe, out, reward=closeness, overrides={"token_budget": 1})
    print(f"Resuming from step {paused.steps}.")
    with TrainingView() as view:
        outcome = train(recipe, out, reward=closeness, listener=view)
    print(*outcome_lines(outcome), sep="\n")

    pair = Pair(outcome.folder, recipe.model)  # with the plan that it was trained with
    trace = pair.solve("Mia has 9 figs and eats 4. How many are left?", seed=0)
    for turn in trace.turns:
        print(printable(f"{turn.writer}: {turn.text}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
