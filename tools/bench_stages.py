"""What each stage that is written by hand saves over the compiled one: python -m tools.bench_stages"""

from collections.abc import Iterator
from dataclasses import replace

import click

from qff import cost
from qff.model import Model
from tools.board_figures import PAGE, show
from tools.kernels import modules
from tools.kernels.compiler.machine_code import Processor, blocks
from tools.kernels.targets import TARGETS
from tools.rigs.emulated import EmulatedCore
from tools.workloads import AWKWARD, STANDARD, quantized, random_network, typical_row


def _cycles(backend: str, core: str, processor: Processor, models: dict[str, Model]) -> dict[str, int]:
    source = modules.machine_code(processor, blocks(processor))
    (call,) = (counted.call for counted in cost.CORES if counted.backend == backend)
    return {
        name: call + sum(EmulatedCore(core, backend, source).cycles_by_stage(model.data, typical_row(model)))
        for name, model in models.items()
    }


def _rows(models: dict[str, Model]) -> Iterator[list[str]]:
    for backend, _, processor, board in TARGETS:
        if processor and board:
            by_hand = _cycles(backend, board.core, processor, models)
            for ops in processor.stages:
                others = {own: assembly for own, assembly in processor.stages.items() if own != ops}
                compiled = _cycles(backend, board.core, replace(processor, stages=others), models)
                worst = max(models, key=lambda name: compiled[name] / by_hand[name])
                stage = ", ".join(map(modules.op_name, ops))
                yield [f"`{backend}`", stage, f"{compiled[worst] / by_hand[worst] - 1:+.1%}", worst]


@click.command()
@click.option("--write", is_flag=True, help=f"Also put the table into docs/{PAGE.name}.")
def main(write: bool) -> None:
    """For each stage by hand, how much longer a whole run takes with it compiled, on the network that loses most."""
    shapes = {name: shape for name, shape in (STANDARD | AWKWARD).items() if name != "ad01"}
    models = {name: quantized(random_network(*shape)) for name, shape in shapes.items()}
    models |= {f"{name}, counts": quantized(random_network(*shape), counts=True) for name, shape in shapes.items()}
    models["seed, 16 bits"] = quantized(random_network(*STANDARD["seed"]), bits=16)
    show("Stages by hand", ["Back end", "Stage", "Compiled", "Network"], _rows(models), write)


if __name__ == "__main__":
    main()
