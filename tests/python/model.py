"""What a table should hold and give, worked out by brute force from a list of every row ever appended."""

import copy
from dataclasses import dataclass

FLAGS = ("is_first", "is_last", "is_terminal", "is_interrupted", "mask")


@dataclass
class Row:
    x: int = 0
    reward: float = 0
    is_last: bool = False
    is_terminal: bool = False
    priority: float | None = None
    is_first: bool = False
    is_interrupted: bool = False
    mask: bool = True


@dataclass(frozen=True)
class Shape:
    """Which rows are starts: of slices, or with `n_step` of transitions."""

    length: int = 1
    boundary: str = "episode"
    n_step: int | None = None
    period: int = 1
    history: int = 0


@dataclass(frozen=True)
class Target:
    """What an id names: `rows` steps that are not padding."""

    env: int
    start: int
    rows: int


class Ring:
    """One environment."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.rows = []
        self.cleared = 0

    @property
    def oldest(self):
        return max(self.cleared, len(self.rows) - self.capacity)

    def add(self, rows):
        for row in rows:
            row.is_first = not self.rows or self.rows[-1].is_last
            self.rows.append(row)

    def episode_start(self, step):
        while not self.rows[step].is_first:
            step -= 1
        return step

    def earliest_needed(self, start, shape):
        return max(start - shape.history, self.episode_start(start))

    def span(self, start, shape):
        """How many rows belong to this start, or None if it is not one. Overwriting is left out of account."""
        if (start - (0 if shape.boundary == "cross" else self.episode_start(start))) % shape.period:
            return None
        length = shape.n_step + 1 if shape.n_step else shape.length
        rows = self.rows[start : start + length]
        end = next((index + 1 for index, row in enumerate(rows) if row.is_last), None)
        if end is not None and shape.n_step:
            return end if end > 1 else None
        if end is not None and shape.boundary == "pad":
            return end
        return length if len(rows) == length and (shape.boundary == "cross" or end in (None, length)) else None

    def starts(self, shape, oldest):
        """Those that have all their rows, and need none before `oldest`."""
        steps = range(oldest, len(self.rows))
        return [step for step in steps if self.span(step, shape) and self.earliest_needed(step, shape) >= oldest]

    def x(self, step, stack):
        if stack is None:
            return self.rows[step].x
        first = self.episode_start(step)
        padding = self.rows[first].x if stack.pad == "repeat" else 0
        return [self.rows[at].x if at >= first else padding for at in range(step - stack.frames + 1, step + 1)]

    def slice(self, start, shape, stack):
        steps = range(start, start + self.span(start, shape))
        padding = shape.length - len(steps)
        rows = [self.rows[step] for step in steps] + [Row(mask=False)] * padding
        x = [self.x(step, stack) for step in steps] + [0 if stack is None else [0] * stack.frames] * padding
        return {"x": x} | {name: [getattr(row, name) for row in rows] for name in ("reward", *FLAGS)}

    def transition(self, start, shape, stack, gamma):
        k = self.span(start, shape) - 1
        return {
            "x": self.x(start, stack),
            "reward": sum(gamma**i * self.rows[start + i].reward for i in range(k)),
            "next": self.x(start + k, stack),
            "discount": 0 if self.rows[start + k].is_terminal else gamma**k,
        }


class Model:
    """A table with one prioritized sampler and one queue. A call is a dictionary from environments to new rows."""

    def __init__(self, num_envs, capacity, prioritized, alpha, queued):
        self.rings = [Ring(capacity) for _ in range(num_envs)]
        self.prioritized = prioritized
        self.alpha = alpha
        self.queued = queued
        self.queue = []
        self.ever_queued = set()
        self.sampled = self.dropped = self.stale_updates = 0

    def eligible(self, shape):
        return [(env, start) for env, ring in enumerate(self.rings) for start in ring.starts(shape, ring.oldest)]

    def priorities(self):
        """Of the eligible starts, where they are positive."""
        rows = {(env, start): self.rings[env].rows[start] for env, start in self.eligible(self.prioritized)}
        return {key: row.priority for key, row in rows.items() if row.priority > 0}

    def probabilities(self):
        weights = {key: priority**self.alpha for key, priority in self.priorities().items()}
        return {key: weight / sum(weights.values()) for key, weight in weights.items()}

    def store(self, call):
        default = max(self.priorities().values(), default=1)
        for env, rows in call.items():
            for before, row in zip([*(self.rings[env].rows[-1:] or [None]), *rows], rows, strict=False):
                inherits = row.is_last and before is not None and not before.is_last
                if row.priority is None:
                    row.priority = before.priority if inherits else default
            self.rings[env].add(rows)
            self._enqueue(env)

    def interrupt(self):
        for env, ring in enumerate(self.rings):
            if ring.rows and not ring.rows[-1].is_last:
                ring.rows[-1].is_last = ring.rows[-1].is_interrupted = True
                self._enqueue(env)

    def clear(self):
        self.queue = []
        for ring in self.rings:
            ring.cleared = len(ring.rows)

    def _new_slices(self, env, ring):
        return [
            (env, start) for start in ring.starts(self.queued, ring.cleared) if (env, start) not in self.ever_queued
        ]

    def _enqueue(self, env):
        new = self._new_slices(env, self.rings[env])
        self.ever_queued.update(new)
        eligible = self.eligible(self.queued)
        kept = [key for key in self.queue + new if key in eligible]
        self.dropped += len(self.queue) + len(new) - len(kept)
        self.queue = kept

    def take(self, count):
        taken, self.queue = self.queue[:count], self.queue[count:]
        return taken

    def _overwrites(self, call, slices):
        # A blocking queue keeps `history` rows before a slice, even where those belong to an earlier episode.
        return any(
            len(ring.rows) + len(call.get(env, ())) - ring.capacity > max(ring.oldest, start - self.queued.history)
            for env, start in slices
            for ring in [self.rings[env]]
        )

    def overwrites_queued_slices(self, call):
        return self._overwrites(call, self.queue)

    def overwrites_own_slices(self, call):
        own = []
        for env, rows in call.items():
            ring = copy.deepcopy(self.rings[env])
            ring.add(copy.deepcopy(rows))
            own += self._new_slices(env, ring)
        return self._overwrites(call, own)

    def update_priorities(self, targets, priorities):
        for target, priority in zip(targets, priorities, strict=True):
            ring = self.rings[target.env]
            if target.start < ring.oldest:
                self.stale_updates += 1
            else:
                ring.rows[target.start].priority = priority

    def update(self, targets, values, offset, reduce):
        for target, new in zip(targets, values, strict=True):
            ring = self.rings[target.env]
            wanted = dict(zip(range(target.start + offset, target.start + target.rows), new, strict=False))
            self.stale_updates += bool(wanted) and max(wanted) < ring.oldest
            for step, value in wanted.items():
                if step >= ring.oldest:
                    ring.rows[step].x = value + (ring.rows[step].x if reduce == "add" else 0)
