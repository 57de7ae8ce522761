#!/usr/bin/env python3
"""Fails if files or folders of a crate import each other in a circle. rustc allows that.

Usage: import_circles.py SOURCE_FOLDER...

A name that a mod.rs only passes on counts for the file that has it. Tests may import anything.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

COMMENT = re.compile(r"^\s*//.*$", re.MULTILINE)
USE = re.compile(r"^\s*(pub\S* )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<!\(in )\b(?:crate|super)(?:::\w+)+")
TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\n(?:pub\S* )?mod (\w+);", re.MULTILINE)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{.*", re.MULTILINE | re.DOTALL)


def paths_in(tree: str) -> Iterator[Name]:
    """Each path of a `use` declaration.

    >>> list(paths_in("a::{self, b::{C as D}, e}"))
    [('a',), ('a', 'b', 'C'), ('a', 'e')]
    """
    prefixes: list[Name] = [()]
    path: Name = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(path)
        elif token in ",}":
            if path != prefixes[-1]:
                yield path[:-1] if path[-1] == "self" else path
            if token == "}":
                prefixes.pop()
            path = prefixes[-1]
        else:
            path += (token,)


class Crate:
    """The modules below one source folder, and what each imports."""

    def __init__(self, sources: dict[Name, str]) -> None:
        tests = {(*name, it) for name, text in sources.items() for it in TEST_MODULE.findall(text)}
        self.sources = {
            name: INLINE_TESTS.sub("", COMMENT.sub("", text))
            for name, text in sources.items()
            if not any(name[: len(test)] == test for test in tests)
        }
        self.passed_on: dict[Name, Name] = {}
        self.imports: dict[Name, set[Name]] = defaultdict(set)
        for module, text in self.sources.items():
            self.read(module, text)

    def read(self, module: Name, text: str) -> None:
        code = USE.sub("", text)
        for public, tree in USE.findall(text):
            for path in paths_in(tree):
                name = self.absolute(module, path)
                if name:
                    self.passed_on[(*module, name[-1])] = name
                if name and (not public or re.search(rf"\b{name[-1]}\b", code)):
                    self.imports[module].add(name)
        children = [name[-1] for name in self.sources if name and name[:-1] == module]
        paths = INLINE_PATH.findall(code)
        paths += [it for child in children for it in re.findall(rf"(?<![\w:]){child}::\w+", code)]
        for path in paths:
            self.imports[module].add(self.absolute(module, tuple(path.split("::"))))

    def absolute(self, module: Name, path: Name) -> Name:
        """`path` from the crate's root, or nothing if it is another crate's."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "self":
            return module + path[1:]
        if path[0] == "super":
            rest = path[1:] if path[1:2] == ("super",) else ("self", *path[1:])
            return self.absolute(module[:-1], rest)
        return module + path if (*module, path[0]) in self.sources else ()

    def owner(self, name: Name) -> Name:
        """The module that defines `name`."""
        while name not in self.sources:
            origin = self.passed_on.get(name, name)
            name = origin if origin != name else name[:-1]
        return name

    def circles(self) -> Iterator[str]:
        """One circle for each folder that has any among its files and folders.

        >>> files = {(): "pub use self::b::B;", ("a",): "use super::B;", ("b",): ""}
        >>> list(Crate(files).circles())
        []
        >>> list(Crate(files | {("b",): "fn f() { crate::a::g() }"}).circles())
        ['b -> a -> b']
        """
        folders: dict[Name, dict[Name, set[Name]]] = defaultdict(lambda: defaultdict(set))
        for module, names in sorted(self.imports.items()):
            for other in sorted({self.owner(name) for name in names if name} - {module}):
                depth = next(n for n in range(99) if module[: n + 1] != other[: n + 1])
                folders[module[:depth]][other[: depth + 1]].add(module[: depth + 1])
        for importers in folders.values():
            try:
                TopologicalSorter(importers).prepare()
            except CycleError as error:
                yield " -> ".join("/".join(name) or "the root" for name in error.args[1])


def read_folder(folder: Path) -> dict[Name, str]:
    def name(path: Path) -> Name:
        parts = path.relative_to(folder).with_suffix("").parts
        return parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts

    return {name(path): path.read_text() for path in folder.rglob("*.rs")}


def main() -> int:
    found = [
        f"{it}: {circle}"
        for it in sys.argv[1:]
        for circle in Crate(read_folder(Path(it))).circles()
    ]
    for line in found:
        print(f"an import circle in {line}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
