"""Adding classes to a trained network, without a change to any concept."""

import torch

from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.prototypes.network import PrototypeNetwork
from interp_core.model import ConceptModel


def extend_classes(network: ConceptModel, classes: tuple[str, ...]) -> ConceptModel:
    """Return `network` for `classes`, which begin with its own. The new ones are yet untrained.

    A curve has a value for every class, so a curve model is returned unchanged.
    """
    added_count = len(classes) - len(network.classes)
    if not added_count:
        return network
    state = network.state_dict()
    extended: ConceptModel
    if isinstance(network, LayerwiseNetwork):
        extended = LayerwiseNetwork(network.architecture.model_copy(update={"classes": classes}))
        for name in ("head.weight", "head.bias"):
            padding = state[name].new_zeros(added_count, *state[name].shape[1:])
            state[name] = torch.cat([state[name], padding])
    elif isinstance(network, PrototypeNetwork):
        total_count = network.architecture.added_class_count + added_count
        fields = {"classes": classes, "added_class_count": total_count}
        extended = PrototypeNetwork(network.architecture.model_copy(update=fields))
    else:
        return network
    extended.load_state_dict(state)
    return extended.train(network.training)
