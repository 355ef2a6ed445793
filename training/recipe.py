"""Everything that decides a training run."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from allspark_agents.errors import UsageError
from allspark_agents.model import ModelOptions
from allspark_agents.plan import Effort, Plan
from allspark_agents.records import Settings
from allspark_agents.sampler import Sampling
from allspark_agents.training.data import DataSettings
from allspark_agents.training.learner import LearnerSettings
from allspark_agents.training.method import MethodSettings
from allspark_agents.training.methods.rl import RlSettings
from allspark_agents.training.methods.warm_start import WarmStartSettings
from allspark_agents.training.thinker.method import ThinkerPhase

_LOAD_THAT_MATTERS = {"family", "tokenizer", "context", "trust_remote_code"}
"""The other model options say only where and how fast it runs, and at what price."""


class RolloutSettings(Settings):
    lag: int = Field(default=0, ge=0, le=16)
    """The most updates between a group's sampling and its training. `lag + 1` actors run."""
    partner_temperature: NonNegativeFloat | None = None
    """By default the same as the trained model's."""
    vllm: bool = False
    """Sample with vLLM in this process."""
    servers: tuple[str, ...] = ()
    """Sample on these vLLM servers."""


class PanelSettings(Settings):
    every: PositiveInt = 10
    """Updates between measurements. The start and each phase's end are measured too."""
    choose_by: tuple[str, ...] = ()
    """The domains whose accuracy picks the best checkpoint. By default all."""
    plan: Plan = Field(default_factory=Plan)
    """What differs from the training plan."""
    sampling: Sampling | None = None
    """For both writers. By default, the model family's."""
    effort: Effort | None = None


class Recipe(Settings):
    version: Literal[1] = 1
    model: str
    seed: NonNegativeInt = 0
    token_budget: PositiveInt | None = None
    """End once rollouts, screening included, have sampled so many tokens."""
    checkpoint_every: PositiveInt = 1
    log: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where metrics go, besides the run's folder."""

    data: DataSettings
    load: ModelOptions = Field(default_factory=ModelOptions)
    plan: Plan = Field(default_factory=Plan)
    sampling: Sampling = Field(default_factory=Sampling)
    rollouts: RolloutSettings = Field(default_factory=RolloutSettings)
    learner: LearnerSettings = Field(default_factory=LearnerSettings)
    panel: PanelSettings = Field(default_factory=PanelSettings)

    # The methods. Those that a recipe has run in this order.
    warm_start: WarmStartSettings | None = None
    rl: RlSettings | None = None
    thinker: ThinkerPhase | None = None

    @property
    def phases(self) -> dict[str, MethodSettings]:
        return {
            name: each for name, each in self if isinstance(each, MethodSettings) and each.steps
        }

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases.values())

    @property
    def on_tinker(self) -> bool:
        return self.model.startswith("tinker:")

    def identity(self) -> dict[str, Any]:
        """What a resumed run must keep. It may run somewhere else, or on another budget."""
        free: dict[str, Any] = dict.fromkeys(["token_budget", "checkpoint_every", "log"], True)
        free |= {
            "data": {"sources", "development", "exclude", "reward"},  # the data has a digest
            "load": ModelOptions.model_fields.keys() - _LOAD_THAT_MATTERS,
            "rollouts": {"vllm", "servers"},
            "learner": {"micro_batch", "projection_chunk", "checkpointing"},
        }
        free |= {name: True for name, each in self if isinstance(each, MethodSettings)}
        phases = {name: each.model_dump(mode="json") for name, each in self.phases.items()}
        return self.model_dump(mode="json", exclude=free, exclude_none=True) | {"phases": phases}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.phases:
            raise UsageError("The recipe has no steps to take: give it an [rl] or [warm_start].")
        for phase in self.phases.values():
            phase.check(self.sampling)
        if unknown := set(self.panel.choose_by) - set(self.data.sources):
            raise UsageError(
                f"panel.choose_by names {min(unknown)!r}, which is not in data.sources."
            )
        if self.plan.text_handoff:
            raise UsageError(
                "Training needs the ids that were sampled: turn plan.text_handoff off."
            )
        self._check_routes()
        return self

    def _check_routes(self) -> None:
        routes = [self.on_tinker, self.rollouts.vllm, bool(self.rollouts.servers)]
        if sum(routes) > 1:
            raise UsageError("Use only one of a tinker: model, rollouts.vllm and rollouts.servers.")
        if any(routes) and self.learner.weights == "all":
            raise UsageError('learner.weights = "all" needs rollouts on the embedded engine.')
        if self.on_tinker and self.sampling.temperature != 1:
            raise UsageError(
                "Tinker's learner scores at temperature 1: set sampling.temperature=1."
            )
