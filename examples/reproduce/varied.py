"""Stories that tell more than their question needs, so that only the question says what to do."""

import random
import re
from collections.abc import Callable

from wordings import COUNTED, GROUPS, KINDS, NAMES, OCCASIONS, RATES, SHADES

from allspark_agents.benchmarks.problem import Problem
from allspark_agents.benchmarks.problems.steps import worked_steps

Telling = tuple[list[str], str, str, int]
"""Facts, a question, its equation and its answer."""


class Story:
    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.who, self.other, self.third = chance.sample(sorted(NAMES), 3)
        self.he = chance.choice([self.who, NAMES[self.who], NAMES[self.who]])
        counted = chance.choice(COUNTED)
        self.things, self.others = chance.sample(counted.things.split(","), 2)
        self.gains = [verb.split("/") for verb in chance.sample(counted.gains.split(","), 2)]
        self.losses = [verb.split("/") for verb in chance.sample(counted.losses.split(","), 2)]
        self.place = chance.choice(counted.places.split(","))
        self.largest = chance.choice([9, 20, 50, 99, 99, 500])

    def pick(self, wordings: str) -> str:
        return self.chance.choice(wordings.split("|"))

    def maybe(self, share: float) -> bool:
        return self.chance.random() < share

    def numbers(self, count: int, largest: int = 0) -> list[int]:
        return self.chance.sample(range(2, (largest or self.largest) + 1), count)

    def kinds(self, count: int, verb: list[str]) -> tuple[list[str], list[str], str]:
        """Their names, with a verb and a place. `verb` suits the story's own things."""
        if self.maybe(0.35):
            shades = self.chance.sample(self.chance.choice(SHADES).split(","), count)
            return [f"{shade} {self.things}" for shade in shades], verb, self.place
        names, verbs, places = (each.split(",") for each in self.chance.choice(KINDS))
        verb = self.chance.choice(verbs).split("/")
        return self.chance.sample(names, count), verb, self.chance.choice(places)

    def changes(self) -> Telling:
        """An amount rises and falls. Any of the amounts may be the unknown one."""
        he, things = self.he, self.things
        verbs = [(1, verb) for verb in self.gains] + [(-1, verb) for verb in self.losses]
        verbs = self.chance.sample(verbs, self.chance.choice([1, 2, 2]))
        start, aside, *sizes = self.numbers(2 + len(verbs))
        start += sum(size for (sign, _), size in zip(verbs, sizes, strict=True) if sign < 0)
        moves = [(sign, *verb, size) for (sign, verb), size in zip(verbs, sizes, strict=True)]
        end = start + sum(sign * size for sign, _, _, size in moves)
        unknown = self.pick("end|end|start|move|move" + "|gap|gap|gap|net" * (len(moves) == 2))
        told = [str(size) for *_, size in moves]
        if unknown == "move":
            told[at := self.chance.randrange(len(moves))] = "some"
        first = "some" if unknown in ("start", "net") else start
        also = self.maybe(0.3) * f" and {aside} {self.others}"
        when = self.pick(f"|| {self.place}| at first| to begin with")
        facts = [f"{self.who} had {first} {things}{also}{when}"]
        for (sign, _, past, _), size in zip(moves, told, strict=True):
            noun = f"{things}|more {things}|new {things}" if sign > 0 else f"{things}|of them"
            facts.append(f"{self.pick('||then |later ')}{he} {past} {size} {self.pick(noun)}")
        if not also and self.maybe(0.25):
            past = self.chance.choice(self.gains + self.losses)[1]
            facts.insert(self.chance.randint(2, len(facts)), f"{he} {past} {aside} {self.others}")
        if unknown in ("start", "move") or (unknown == "gap" and self.maybe(0.3)):
            facts.append(self.pick(f"now {he} has {end} {things}|{he} has {end} {things} left"))

        def applied(to: int, direction: int, moves: list) -> str:
            ordered = sorted(moves, key=lambda move: -move[0] * direction)
            return str(to) + "".join(f"{'+' if m[0] == direction else '-'}{m[3]}" for m in ordered)

        if unknown == "end":
            asked = self.pick("have now|have left|end up with|still have|have in the end")
            return facts, f"how many {things} does {he} {asked}", applied(start, 1, moves), end
        if unknown == "start":
            asked = self.pick("have at first|have at the start|begin with|have before that")
            return facts, f"how many {things} did {he} {asked}", applied(end, -1, moves), start
        if unknown == "move":
            sign, verb, _, size = moves.pop(at)
            before = applied(start, 1, moves)
            equation = f"{end}-({before})" if sign > 0 else f"{before}-{end}"
            return facts, f"how many {things} did {he} {verb}", equation, size
        (sign, verb, _, more), (other_sign, _, past, less) = sorted(moves, key=lambda m: -m[3])
        if unknown == "gap":
            question = f"how many more {things} did {he} {verb} than {he} {past}"
            return facts, question, f"{more}-{less}", more - less
        question = f"how many {'more' if sign > 0 else 'fewer'} {things} has {he} now than at first"
        equation = f"{more}{'+' if sign == other_sign else '-'}{less}"
        return facts, question, equation, abs(end - start)

    def parts(self) -> Telling:
        """Several amounts, told apart by kind, owner or occasion. Few of them matter."""
        count = self.chance.choice([2, 3, 3, 3, 4])
        sizes, he, things = self.numbers(count), self.he, self.things
        verb, past = self.chance.choice([["have", "had"], *self.gains, *self.losses])
        by = self.pick("kind|kind|owner|occasion|occasion")
        if by == "kind":
            names, (verb, past), place = self.kinds(count, [verb, past])
            lead, tail = f"{self.who} {past} ", f"did {he} {verb}"
            if self.maybe(0.4):
                lead, tail = f"{place} there are ", f"are {place}"
            clauses = [f"{size} {name}" for size, name in zip(sizes, names, strict=True)]
            asks = "how many {} " + tail, f"how many {{}} {{}} than {{}} {tail}"
        elif by == "owner":
            names = self.chance.sample(sorted(NAMES), count)
            lead, tail = "", f"did they {verb}"
            clauses = [f"{n} {past} {size} {things}" for size, n in zip(sizes, names, strict=True)]
            subject = f"{things} did {{}} {verb}"
            asks = f"how many {subject}", f"how many {{}} {subject} than {{}}"
        else:
            names = self.chance.choice(OCCASIONS).split(",")[:count]
            lead, tail = f"{self.who} {past} ", f"did {he} {verb}"
            clauses = [f"{size} {things} {name}" for size, name in zip(sizes, names, strict=True)]
            asks = f"how many {things} {tail} {{}}", f"how many {{}} {things} {tail} {{}} than {{}}"
        a, b = sorted(self.chance.sample(range(count), 2), key=lambda at: -sizes[at])
        wanted, after = self.pick("more|more|more|fewer|two|two|all|rest"), []
        if wanted == "rest":
            clauses[a] = clauses[a].replace(str(sizes[a]), "some")
            after = [self.pick("that makes {} in all|the total is {}").format(sum(sizes))]
        elif self.maybe(0.3):
            _, aside = self.chance.choice([v for v in self.gains + self.losses if v[0] != verb])
            after = [f"{self.third} {aside} {self.numbers(1)[0]} {self.others}"]
        listed = [f"{lead}{', '.join(clauses[:-1])} and {clauses[-1]}"]
        facts = (listed if self.maybe(0.65) else [lead + clause for clause in clauses]) + after
        together = self.pick(" in all| altogether| in total| together|")
        if wanted in ("more", "fewer"):
            order = (names[a], names[b]) if wanted == "more" else (names[b], names[a])
            gap = sizes[a] - sizes[b]
            return facts, asks[1].format(wanted, *order), f"{sizes[a]}-{sizes[b]}", gap
        if wanted == "rest":
            known = [size for at, size in enumerate(sizes) if at != a]
            return (
                facts,
                asks[0].format(names[a]),
                "-".join(map(str, [sum(sizes), *known])),
                sizes[a],
            )
        chosen = sorted([a, b]) if wanted == "two" else range(count)
        question = asks[0].format(" and ".join(names[at] for at in chosen)) + together
        if wanted == "all" and (by != "kind" or things in names[0]):
            question = f"how many {things} {tail}{together or ' in all'}"
        added = [sizes[at] for at in chosen]
        return facts, question, "+".join(map(str, added)), sum(added)

    def comparisons(self) -> Telling:
        """Each amount is told by its difference from another, in either direction."""
        things, people = self.things, [self.who, self.other, self.third]
        verb, past = self.chance.choice([["have", "had"], *self.gains, *self.losses])
        sizes = self.numbers(3, 2 * self.largest)
        if self.maybe(0.5):
            people, (verb, past), _ = self.kinds(3, [verb, past])
            lead, tail = self.chance.choice(
                [("there are", "are there"), (f"{self.who} {past}", f"did {self.he} {verb}")]
            )
            has, ask = lead + " {1} {0}", "how many {} " + tail
            compared = lead + " {1} {2} {0} than {3}"
        else:
            has, ask = f"{{0}} {past} {{1}} {things}", f"how many {things} did {{}} {verb}"
            compared = f"{{0}} {past} {{1}} {{2}} {things} than {{3}}"
        facts, equations = [has.format(people[0], sizes[0])], [str(sizes[0])]
        for new in range(1, self.chance.choice([2, 3, 3])):
            old = self.chance.randrange(new)
            gap = sizes[new] - sizes[old]
            a, b = self.chance.sample([new, old], 2)
            word = "more" if sizes[a] > sizes[b] else self.pick("fewer|less")
            facts.append(compared.format(people[a], abs(gap), word, people[b]))
            equations.append(f"{equations[old]}{gap:+}")
        at = self.chance.randrange(1, len(equations))
        if len(facts) == 2 and self.maybe(0.5):
            facts.append(has.format(people[2], sizes[2]))
        self.chance.shuffle(facts)
        if at == 1 and self.maybe(0.25):
            question = ask.format(f"{people[0]} and {people[1]}") + " altogether"
            return facts, question, f"{equations[1]}+{sizes[0]}", sizes[0] + sizes[1]
        return facts, ask.format(people[at]), equations[at], sizes[at]

    def groups(self) -> Telling:
        """A count, a size and their product, of which one is asked and one may need a step."""
        count, each, aside = self.numbers(3, min(self.largest, self.chance.choice([9, 12, 30])))
        wording = self.chance.choice(GROUPS + RATES)
        group, groups = self.pick(wording.groups).split("/")
        words = vars(self) | {"group": group, "groups": groups}

        def say(wordings: str, n: int | None = None, **changed: str) -> str:
            return self.pick(wordings).format(n=n, **words | changed)

        values = {"count": count, "each": each, "total": count * each}
        unknown = self.pick("count|each|total")
        known = [name for name in values if name != unknown]
        terms = {name: str(values[name]) for name in known}
        facts = {name: [say(getattr(wording, name), values[name])] for name in known}
        if "total" in known and wording in GROUPS and self.maybe(0.35):
            change = self.chance.choice([-1, 1]) * min(aside, count * each - 2)
            _, past = self.chance.choice(self.gains if change > 0 else self.losses)
            facts["total"] = [
                f"{self.who} had {count * each - change} {self.things}",
                f"{self.he} {past} {abs(change)} {'more' if change > 0 else 'of them'}",
            ]
            terms["total"] = f"({count * each - change}{change:+})"
            known.reverse()
        else:
            self.chance.shuffle(known)
        told = [fact for name in known for fact in facts[name]]
        if self.maybe(0.55):
            about = self.pick("each|total")
            extra = say(getattr(wording, about), aside, things=self.others)
            if self.maybe(0.4):
                extra = say(wording.aside, aside)
            told.insert(self.chance.choice([0, len(told)]) if len(told) > 2 else aside % 3, extra)
        equation = "*".join(terms.values())
        if unknown != "total":
            equation = f"{terms.pop('total')}/{terms.popitem()[1]}"
        return told, say(getattr(wording, f"ask_{unknown}")), equation, values[unknown]

    def tell(self, number: int) -> Problem:
        plots: list[Callable[[], Telling]] = [self.changes, self.parts, self.groups]
        facts, question, equation, answer = self.chance.choice(
            [*plots * 3, *[self.comparisons] * 2]
        )()
        if "," not in facts[-1] and self.maybe(0.35):
            question = f"if {re.sub('^(then|later) ', '', facts.pop())}, {question}"
        sentences = [f"{fact}." for fact in facts] + [f"{question}?"]
        solution = worked_steps([equation], str(answer))
        assert solution, equation
        text = " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)
        return Problem(
            id=str(number), text=text, answer=str(answer), verifier="math", solution=solution
        )


def varied_problems(count: int) -> list[Problem]:
    chance = random.Random(0)
    return [Story(chance).tell(number) for number in range(count)]


def with_asides(problems: list[Problem]) -> list[Problem]:
    """Each problem with a sentence put in, whose number is about something else."""
    chance, changed = random.Random(0), []
    for problem in problems:
        story, sentences = Story(chance), re.split(r"(?<=\.) ", problem.text)
        if len(sentences) > 1 and story.others not in problem.text:
            named = re.match(r"([A-Z][a-z]+) (?:has|had|[a-z]+ed) ", problem.text)
            _, past = chance.choice([["have", "had"], *story.gains, *story.losses])
            size = story.numbers(1)[0]
            aside = f"{named[1] if named else story.who} {past} {size} {story.others}."
            # A question about a total, or about money, might be taken to include it.
            if re.search(r"[Hh]ow many (?:more |fewer )?\w+s\b", sentences[-1]):
                sentences.insert(chance.randrange(len(sentences)), aside)
                changed.append(problem.model_copy(update={"text": " ".join(sentences)}))
    return changed
