"""Which reply stands for a rescue in Steps D and A2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from allspark_agents.training.thinker.rollout import Rollout, fits
from allspark_agents.training.thinker.sample import LogProbability, Sample
from allspark_agents.training.thinker.settings import ThinkerSettings

Source: TypeAlias = Literal["summary", "slow", "fresh", "spliced"]

_SPLICED_HEAD, _SPLICED_TAIL = 24 / 512, 464 / 512
"""Shares of the fast budget."""


@dataclass(frozen=True, slots=True)
class Target:
    source: Source
    sample: Sample
    """Under the fast prompt."""
    logprob: float
    """Of all its tokens, under the fast prompt."""
    failed: Sample
    """The fast reply that it corrects."""
    summary_prompt: tuple[int, ...]


def select_target(
    rollout: Rollout, settings: ThinkerSettings, update: int, logprob: LogProbability
) -> Target | None:
    """Of the candidates, the likeliest for each token under the fast prompt. A tie goes first."""
    fast, summary = rollout.fast, rollout.summary
    if summary is None:
        return None
    targets = []
    for source, sample in _candidates(rollout, settings, update).items():
        moved = sample.under(fast.prompt)
        targets.append(Target(source, moved, logprob(moved), fast, summary.prompt))
    return max(targets, key=lambda each: each.logprob / len(each.sample), default=None)


def _candidates(rollout: Rollout, settings: ThinkerSettings, update: int) -> dict[Source, Sample]:
    written: dict[Source, Sample | None] = {"summary": rollout.summary}
    if settings.coupled:
        written |= {"slow": rollout.slow, "fresh": rollout.fresh}
    usable = {
        source: sample
        for source, sample in written.items()
        if sample and sample.right and fits(len(sample), len(rollout.fast), settings)
    }
    splicing = settings.splice_after is not None and update >= settings.splice_after
    if not usable and splicing and rollout.slow and len(rollout.slow) > settings.fast:
        head = rollout.fast.said[: round(settings.fast * _SPLICED_HEAD)]
        tail = rollout.slow.parts[-1].ids[-round(settings.fast * _SPLICED_TAIL) :]
        return {"spliced": Sample.plain(rollout.fast.prompt, head + tail)}
    return usable
