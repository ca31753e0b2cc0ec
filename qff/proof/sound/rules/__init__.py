"""For each operation of the float network, how its values and their errors follow from those that it reads."""

from qff.network import operations
from qff.proof.sound.rules.linear import DenseRule, SumRule
from qff.proof.sound.rules.maximum import MaximumRule
from qff.proof.sound.rules.normalise import NormaliseRule
from qff.proof.sound.rules.product import ProductRule
from qff.proof.sound.rules.rule import Operand, Rule

__all__ = ["RULES", "Operand", "Rule"]

RULES: dict[type[operations.Operation], type[Rule]] = {
    operations.Dense: DenseRule,
    operations.Sum: SumRule,
    operations.Product: ProductRule,
    operations.Maximum: MaximumRule,
    operations.Normalise: NormaliseRule,
}
