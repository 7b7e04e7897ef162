"""Reads the parameters of kernels, and the layouts of plain structs, from CUDA source."""

import functools
import re
from typing import NamedTuple

import numpy as np

SCALARS: dict[str, np.dtype] = {
    name: np.dtype(code)
    for name, code in {
        "bool": "?",
        "u8": "u1",
        "u16": "u2",
        "int": "i4",
        "u32": "u4",
        "i64": "i8",
        "u64": "u8",
        "float": "f4",
        "double": "f8",
    }.items()
}


class Variable(NamedTuple):
    name: str
    type: str
    is_pointer: bool


class Signatures:
    def __init__(self, source: str) -> None:
        source = re.sub(r"//.*", "", source)
        self.kernels = {
            name: [variable for parameter in parameters.split(",") for variable in _parse_declaration(parameter)]
            for name, parameters in re.findall(r"^KERNEL\(\d\)\s+(\w+)\((.*?)\)", source, re.MULTILINE | re.DOTALL)
        }
        # Only structs that hold only scalars, pointers and other such structs can be passed from the host.
        self.structs = {
            name: [variable for member in members.split(";")[:-1] for variable in _parse_declaration(member)]
            for name, members in re.findall(r"struct (?:alignas\(\d+\) )?(\w+) \{([\w\s,;*]+)\};", source)
        }
        self.get_dtype = functools.cache(self._make_dtype)

    def _make_dtype(self, type_name: str) -> np.dtype:
        """With C's layout. A pointer is its address."""
        if type_name in SCALARS:
            return SCALARS[type_name]
        fields = [
            (member.name, np.dtype(np.uint64) if member.is_pointer else self.get_dtype(member.type))
            for member in self.structs[type_name]
        ]
        return np.dtype(fields, align=True)


def _parse_declaration(declaration: str) -> list[Variable]:
    """Parse `const int* rows` or `int start, stop`."""
    type_name, *names = re.findall(r"\w+", declaration.strip().removeprefix("const "))
    return [Variable(name, type_name, "*" in declaration) for name in names]
