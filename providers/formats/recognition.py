"""Which family a model belongs to. Where that is in doubt, the user is asked."""

from __future__ import annotations

import re

from allspark_agents.errors import UsageError
from allspark_agents.files import user_path
from allspark_agents.providers.formats.chat_format import declared_ends
from allspark_agents.providers.formats.family import Family, built_in
from allspark_agents.providers.formats.model_files import ModelFiles
from allspark_agents.providers.formats.vocabulary import Vocabulary

_THINKING_NAME = re.compile(r"(?<![a-z0-9])(think|thinking|reasoning|qwq|r1)(?![a-z0-9])", re.I)
_THINKING_MARKUP = re.compile(
    r"[<\[|◁/_](think|thought|reasoning)|(think|thought|reasoning)[_>\]|]|\bthinking\b", re.I
)


def family_by_name(source: str) -> Family | None:
    folder = user_path(source)
    name = folder.absolute().as_posix() if folder.is_dir() else source
    return next((family for family in built_in().values() if family.lists(name)), None)


def family_by_template(template: str | None) -> Family:
    """The first family whose signs are all in the template, or else one with no channel."""
    if template is None:
        return built_in()["base"]
    signed = (family for family in built_in().values() if family.signs)
    matching = (family for family in signed if all(sign in template for sign in family.signs))
    return next(matching, built_in()["chat"])


def confirm(family: Family, source: str, files: ModelFiles, vocabulary: Vocabulary) -> None:
    """Refuse a family found by template where the rest of the model speaks against it."""
    if family.answer_cue:
        if evidence := _evidence_of_thinking(source, files, vocabulary):
            raise UsageError(
                f"It looks like a thinking model ({evidence}) of a family that we do not know. "
                f"Set the family option to one of {', '.join(built_in())}, or to a TOML file that "
                f"defines its own; {family.name} runs it with no reasoning channel."
            )
    elif (
        family.stops and (ends := declared_ends(files, vocabulary)) and family.stops[0] not in ends
    ):
        raise UsageError(
            f"It has the chat template of {family.name} but does not end its turns with "
            f"{family.stops[0]}, so it may be a base model. Set the family option to base or to "
            f"{family.name}."
        )


def _evidence_of_thinking(source: str, files: ModelFiles, vocabulary: Vocabulary) -> str | None:
    if marker := next(filter(_THINKING_MARKUP.search, vocabulary.markers), None):
        return f"its vocabulary has {marker}"
    if found := _THINKING_MARKUP.search(files.template or ""):
        return f"its chat template has {found[0]!r}"
    # A folder's name is its owner's business; a hub id describes the model.
    if not user_path(source).is_dir() and (found := _THINKING_NAME.search(source)):
        return f"its name has {found[0]!r}"
    return None
