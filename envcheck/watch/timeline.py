"""Peaks over time in bounded space: whenever the points run out, each comes to stand for twice as long."""

MAX_POINTS = 120
FIRST_INTERVAL = 0.25


class Timeline:
    """Several named series on one clock, which starts at 0."""

    def __init__(self) -> None:
        self.interval = FIRST_INTERVAL
        self._series: dict[tuple[str, str], list[int]] = {}

    def add(self, seconds: float, name: tuple[str, str], value: int) -> None:
        while seconds >= self.interval * MAX_POINTS:
            self.interval *= 2
            for points in self._series.values():
                points[:] = [max(points[at : at + 2]) for at in range(0, len(points), 2)]
        points = self._series.setdefault(name, [])
        index = int(seconds / self.interval)
        if index < len(points):
            points[index] = max(points[index], value)
        else:  # a gap, as after Ctrl-Z, keeps the level before it
            points += [points[-1] if points else value] * (index - len(points)) + [value]

    def points(self, name: tuple[str, str]) -> tuple[int, ...]:
        return tuple(self._series.get(name, ()))
