"""Lists with an entry for each layer, such as `([0]*3+[1]*58)`.

Megatron-LM evaluates that text as Python. Here it is parsed, and nothing is run.
"""

import itertools
import re

from perf_recipes import RecipeError
from perf_recipes_megatron.translate.names import flag_for

_MOST_LAYERS = 4096
_TOKEN = re.compile(r"\[(?P<items>[01,]*)\]|\*(?P<times>\d{1,4})|[()+]")


def parse_layer_list(argument: str, text: str) -> int | list[int]:
    """Return the number or the list of zeros and ones that an argument's text stands for."""
    text = text.replace(" ", "")
    if re.fullmatch("[0-9]{1,4}", text):
        return int(text)
    layers = _evaluate(text)
    if not layers or len(layers) > _MOST_LAYERS:
        raise RecipeError(f"{flag_for(argument)} takes a number or a list such as [0]*3+[1]*58")
    return layers


def _evaluate(text: str) -> list[int] | None:
    """Return the list, or None if the text is not such an expression."""
    if _TOKEN.sub("", text):
        return None
    terms: list[list[int]] = []  # The lists to be joined, inside the innermost open bracket.
    outer_terms: list[list[list[int]]] = []
    for token in _TOKEN.finditer(text):
        if token["items"] is not None:
            terms.append([int(item) for item in token["items"].split(",") if item])
        elif token["times"]:
            if not terms or len(terms[-1]) * int(token["times"]) > _MOST_LAYERS:
                return None
            terms[-1] *= int(token["times"])
        elif token[0] == "(":
            outer_terms.append(terms)
            terms = []
        elif token[0] == ")":
            if not outer_terms:
                return None
            joined = list(itertools.chain(*terms))
            terms = outer_terms.pop()
            terms.append(joined)
    return None if outer_terms else list(itertools.chain(*terms))
