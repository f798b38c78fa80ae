"""An amount of money, and how it is worded."""

from __future__ import annotations

from typing import NamedTuple


class Cost(NamedTuple):
    """What the budget counts for some requests, in US dollars."""

    usd: float = 0
    guessed: frozenset[str] = frozenset()  # models that count at the price of a relative
    unpriced: frozenset[str] = frozenset()  # models that could not be counted

    def plus(self, other: Cost) -> Cost:
        """Returns the sum of two costs."""
        usd = self.usd + other.usd
        return Cost(usd, self.guessed | other.guessed, self.unpriced | other.unpriced)

    def __str__(self) -> str:
        """Returns the amount, with + if some of it is unknown and ? if some is a guess."""
        if self.unpriced and not self.usd:
            return "unknown"
        text = f"${abs(self.usd):,.2f}"
        if 0 < self.usd < 0.005:  # it must not look free
            text = "<$0.01"
        elif self.usd <= -0.005:  # a cache can save less than nothing
            text = f"-{text}"
        if self.guessed:
            text += "?"
        if self.unpriced:
            text += "+"
        return text

    def in_sentences(self) -> str:
        """Returns the amount, and names the models that it leaves out or guesses."""
        sentences = []
        if self.usd and self.unpriced:
            sentences.append(f"At least ${self.usd:.2f}.")
        elif self.usd:
            sentences.append("Under $0.01." if self.usd < 0.005 else f"About ${self.usd:.2f}.")
        if self.unpriced:
            sentences.append(f"No price is known for {', '.join(sorted(self.unpriced))}.")
        if self.guessed:
            names = ", ".join(sorted(self.guessed))
            sentences.append(f"The price of {names} is unknown, and a guess.")
        return " ".join(sentences)
