"""Which nodes are tested together in each round."""

import random

ROUNDS = 5


def round_count(num_nodes: int) -> int:
    """A small fleet runs out of new pairs sooner."""
    if num_nodes < 2:
        return 0
    return min(ROUNDS, num_nodes if num_nodes % 2 else num_nodes - 1)


def pairs_in_round(nodes: list[int], number: int) -> list[tuple[int, int]]:
    """Pair the nodes as a round-robin tournament does, so that no pair meets twice.

    Of an odd number, another node sits out in each round. The shuffle makes most pairs cross
    switches and racks, as a job's traffic does.
    """
    seats: list[int | None] = [*sorted(nodes)]
    random.Random(0).shuffle(seats)
    if len(seats) % 2:
        seats.insert(0, None)
    if not seats:
        return []
    fixed, moving = seats[0], seats[1:]
    turn = number % len(moving)
    seats = [fixed, *moving[turn:], *moving[:turn]]
    facing = [(seats[index], seats[-1 - index]) for index in range(len(seats) // 2)]
    return [(one, other) for one, other in facing if one is not None and other is not None]
