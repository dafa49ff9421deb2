"""The work that both environments' translators are timed at."""

from collections.abc import Callable

from contest import Entry, Work

type Translate = Callable[[list[str]], list[str]]


def works(translate: Translate, entry: Entry) -> dict[str, Work]:
    """A call translates the whole of its group of sentences, batch by batch."""
    groups = entry.inputs
    if entry.prepares:
        entry.write("answers", translate(groups["any"]))

    def work(name: str) -> Work:
        group = groups[name]
        return lambda size: (
            lambda: [translate(group[at:][:size]) for at in range(0, len(group), size)]
        )

    return {
        "start": lambda _: lambda: translate(groups["short"][:1]),
        **{name: work(name) for name in groups},
        "file": lambda _: lambda: entry.write("file", translate(groups["file"])),
    }
