"""Compares contenders that took turns. A shared machine changes its speed, so only times from one round compare."""

import operator
import statistics


def against_the_first(times, typical=statistics.median):
    """Each contender's time: the first one's typical time, scaled by the median of the rounds' ratios to it."""
    first = next(iter(times.values()))
    return {name: typical(first) * statistics.median(map(operator.truediv, own, first)) for name, own in times.items()}
