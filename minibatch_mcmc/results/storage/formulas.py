"""A digest of the operations and numbers that give each site.

No finite set of points shows every change in a model: a penalty may be zero at all of them. Its
formula does, but the same model has another formula under other versions of the libraries.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import minibatch_mcmc
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.numerics.chunks import digest

LEAST_DIGESTED = 64  # elements; a smaller array counts as numbers in the formula
_DIGITS = 5  # another processor may compute a constant's last bits differently
_ADDRESS, _FLOAT = re.compile(r"0x[0-9a-f]+"), re.compile(r"\d+\.\d+(e[-+]?\d+)?")


def software(adapter: Path, versions: Iterable[object]) -> str:
    """Changes with anything but the model that could change a formula."""
    folders = Path(minibatch_mcmc.__file__).parent, adapter
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(
        b"".join([repr([np.__version__, *versions]).encode(), *sources])
    ).hexdigest()


def formulas(model: TracedModel, recorded: Mapping[str, Node]) -> dict[str, str]:
    """By site. `recorded` holds what is kept of a draw, deterministic sites included."""
    density = {site.name: [site.log_prob, site.value] for site in model.sites}
    derived = {name: [node] for name, node in recorded.items() if name not in density}
    # The run's identity holds the large arrays that the density reads, but no others.
    return _digests(model.engine, density, reads_large_arrays=False) | _digests(
        model.engine, derived, reads_large_arrays=True
    )


def _digests(
    engine: Engine, outputs: Mapping[str, Sequence[Node]], reads_large_arrays: bool
) -> dict[str, str]:
    hashes: dict[Node, int] = {}
    for node in ancestors(node for nodes in outputs.values() for node in nodes):
        inputs = [hashes[source] for source in node.inputs]
        own: list[Any] = [node.name, node.call or node.op]
        if (
            node.op is scalars.add
        ):  # in any order, since a loop over a set has another in each process
            hashes[node] = _hash(own) + sum(inputs)
            continue
        arrays = [*engine.hidden_constants(node)]
        if node.op is Basic.CONSTANT and (node.size < LEAST_DIGESTED or reads_large_arrays):
            arrays.append(engine.constant(node))
        own += [x.tolist() if x.size < LEAST_DIGESTED else digest(x) for x in arrays]
        hashes[node] = _hash([own, node.shape, node.kind, inputs])
    return {name: f"{_hash([hashes[x] for x in nodes]):032x}" for name, nodes in outputs.items()}


def _hash(value: Any) -> int:
    text = _FLOAT.sub(lambda x: f"{float(x[0]):.{_DIGITS}g}", _ADDRESS.sub("", repr(value)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16])
