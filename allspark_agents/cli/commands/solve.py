from allspark_agents.cli.flags import ModelFlags, PairFlags, PlanFlags
from allspark_agents.cli.output import (
    OutputFlags,
    ProblemArgument,
    SeedOption,
    read_problem,
    solve_under_view,
)


def command(
    problem: ProblemArgument,
    /,
    *,
    pair: PairFlags | None = None,
    seed: SeedOption = None,
    output: OutputFlags | None = None,
    plan: PlanFlags | None = None,
    models: ModelFlags | None = None,
) -> None:
    """Solve one problem, with the shared reasoning shown as it is written."""
    output, prompt = output or OutputFlags(), read_problem(problem)
    output.check()
    solve_under_view((pair or PairFlags()).open(plan, models), prompt, seed, output)
