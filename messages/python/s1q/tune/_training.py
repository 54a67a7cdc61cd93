"""The training loop."""

import math
import random
from collections.abc import Sequence

import torch
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters

from ._examples import Example, Refusal
from ._model import Model
from ._progress import Progress, say
from ._scores import Answer, accuracy, is_worse, log_loss


def batch_size(examples: int) -> int:
    return min(max(examples // 64, 4), 32)


def default_epochs(examples: int) -> int:
    """Enough for 600 steps, within bounds."""
    return min(max(math.ceil(600 * batch_size(examples) / examples), 2), 10)


def default_learning_rate(width: int) -> float:
    """A wider model needs a lower one: this is 0.0009 for SmolLM2-135M, and 0.0002 for Qwen3.5-4B."""
    return min(0.5 / width, 0.001)


@torch.no_grad()
def answer(model: Model, examples: Sequence[Example]) -> list[Answer]:
    model.network.eval()
    return [
        Answer(example.type, logits[example.label_ids].tolist(), example.expected)
        for together in model.passes(examples)
        for example, logits in zip(together, model.logits(together).cpu(), strict=True)
    ]


class Optimizer:
    """Adam on one vector in fp32, of which the model has a copy in its own precision.

    A small model waits for Python and not for the GPU, and this takes fewer calls than autocast.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.weights = parameters_to_vector([parameter.detach().float() for parameter in model.parameters])
        self._working = self.weights.to(model.dtype, copy=True)
        vector_to_parameters(self._working, model.parameters)
        self._adam = torch.optim.Adam([self.weights], betas=(0.9, 0.98))

    def step(self, batch: Sequence[Example], rate: float) -> float:
        """Returns the loss. It is over the whole vocabulary, so that the labels keep their mass."""
        model, losses = self._model, []
        self.weights.grad = torch.zeros_like(self.weights)
        for together in model.passes(batch):
            right = torch.tensor([example.label_ids[example.expected] for example in together], device=model.device)
            loss = torch.nn.functional.cross_entropy(model.logits(together), right, reduction="sum") / len(batch)
            gradients = torch.autograd.grad(loss, model.parameters, materialize_grads=True)
            self.weights.grad += torch.cat([gradient.flatten() for gradient in gradients])
            losses.append(loss.detach())
        norm = clip_grad_norm_(self.weights, 1.0)
        if not norm.isfinite():
            raise Refusal("the training has diverged; try a lower --learning-rate")
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._working.copy_(self.weights)
        return float(sum(losses))


def train(
    model: Model, kept: Sequence[Example], held: Sequence[Example], epochs: int | None, rate: float | None
) -> list[Answer]:
    """Leaves the model as it was after its best epoch, and gives its answers to the held-back examples."""
    epochs, rate = epochs or default_epochs(len(kept)), rate or default_learning_rate(model.width)
    batches = math.ceil(len(kept) / batch_size(len(kept)))
    say(f"{len(kept):,} prompts to learn from, and {len(held):,} held back")
    say(f"Epochs: {epochs}, of {batches:,} steps each, on {model.device}, at a learning rate of {rate:.2g}")
    optimizer, rng = Optimizer(model), random.Random(0)
    before = _judge(model, held, "Before")
    progress = Progress(epochs * batches)
    best = None
    for epoch in range(1, epochs + 1):
        examples = [_in_some_order(example, rng) for example in kept]
        rng.shuffle(examples)
        model.network.train()
        for batch in range(batches):
            progress.advance(optimizer.step(examples[batch::batches], rate * _schedule(progress.done, progress.steps)))
        answers = _judge(model, held, f"Epoch {epoch}")
        if best is None or log_loss(answers) < log_loss(best):
            best, best_epoch, weights = answers, epoch, optimizer.weights.clone()
    assert best is not None
    if is_worse(best, before):  # a worker would serve it at once
        raise Refusal("the model got worse, so nothing was written; check the labels, or try a lower --learning-rate")
    say(
        f"Keeping epoch {best_epoch}"
        + ("" if log_loss(best) < log_loss(before) else ", which is no better than before")
    )
    vector_to_parameters(weights, model.parameters)
    return best


def _in_some_order(example: Example, rng: random.Random) -> Example:
    """Options that always came in one order would be learnt by their places, and not by their words."""
    return rng.choice(example.reordered) if example.reordered and rng.random() < 0.5 else example


def _schedule(step: int, steps: int) -> float:
    """Rises over the first twentieth of the steps, and falls to nothing over the last half."""
    return min((step + 1) / (steps / 20), 1, (steps - step) / (steps / 2))


def _judge(model: Model, held: Sequence[Example], when: str) -> list[Answer]:
    answers = answer(model, held)
    line = f"{when}: {accuracy(answers):.1%} of those held back are right, with a log loss of {log_loss(answers):.3f}"
    if reordered := [example.reordered[0] for example in held if example.reordered]:
        line += f"; {accuracy(answer(model, reordered)):.1%} with the options in another order"
    say(line)
    return answers
