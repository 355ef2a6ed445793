"""Picks the learner for a recipe. Torch is first imported here, and only when one is opened."""

from __future__ import annotations

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from allspark_agents import api
from allspark_agents.errors import UsageError
from allspark_agents.ledger import Ledger
from allspark_agents.model import Model
from allspark_agents.providers.engine import LocalSampler, locate
from allspark_agents.providers.engine.lane import Lane
from allspark_agents.seeds import derive_seed
from allspark_agents.training.learner import Learner
from allspark_agents.training.local.sharing import SharingLearner
from allspark_agents.training.recipe import Recipe

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from allspark_agents.training.local.learner import LocalLearner


def open_learner(recipe: Recipe, model: Model, ledger: Ledger, checkpoint: Path | None) -> Learner:
    if recipe.on_tinker:
        from allspark_agents.training.tinker_learner import TinkerLearner

        seed = derive_seed(recipe.seed, "adapter")
        return TinkerLearner(model, recipe.learner, ledger, seed=seed, checkpoint=checkpoint)
    base = _plain_model(model)
    make = partial(_local_learner, recipe, base, checkpoint)
    if base.device.type == "cpu" and not _launched_together():
        return SharingLearner(Lane.of(recipe.load.device), make)
    return make()


def join_crew(recipe: Recipe, closing: ExitStack) -> Recipe | None:
    """The recipe on this process's device. Under `accelerate launch`, all processes but the first
    work for it until it is done, and then get None."""
    if not _launched_together():
        return recipe
    if recipe.on_tinker:
        raise UsageError("Tinker does the learning, so start this recipe as one process.")
    from allspark_agents.training.local import crew

    place = crew.join(recipe.load.device)
    load = recipe.load.model_copy(update={"device": str(place.device)})
    recipe = recipe.model_copy(update={"load": load})
    if place.is_main_process:
        closing.enter_context(crew.leading())
        return recipe
    learner = _local_learner(recipe, _plain_model(api.open_model(recipe.model, recipe.load)), None)
    assert isinstance(learner, crew.CrewLearner)
    learner.follow()
    return None


def _launched_together() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _plain_model(model: Model) -> PreTrainedModel:
    sampler = model.samplers[0]
    assert isinstance(sampler, LocalSampler)
    return sampler.plain_model()


def _local_learner(recipe: Recipe, model: PreTrainedModel, checkpoint: Path | None) -> LocalLearner:
    from allspark_agents.training.local.crew import CrewLearner
    from allspark_agents.training.local.learner import LocalLearner

    kind = CrewLearner if _launched_together() else LocalLearner
    seed = derive_seed(recipe.seed, "adapter")
    found = locate(recipe.model)
    learner = kind(
        model,
        recipe.learner,
        base=found.base,
        seed=seed,
        revision=None if Path(found.base).is_dir() else found.base_revision,
        trust_remote_code=recipe.load.trust_remote_code,
    )
    if checkpoint:
        learner.restore(checkpoint)
    return learner
