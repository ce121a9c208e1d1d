"""The agent as the paper describes it: plain modules, concatenation, and a loop over scenes."""

import torch
from torch import nn


class PlainAgent(nn.Module):
    def __init__(self, layers):
        """From exported weights, which also give the sizes."""
        super().__init__()
        self.embedding = nn.Embedding(*layers["embedding.weight"].shape)
        for module in ("comprehension", "production"):
            for layer in ("hidden", "output"):
                outputs, inputs = layers[f"{module}_{layer}.weight"].shape
                setattr(self, f"{module}_{layer}", nn.Linear(inputs, outputs))
        self.load_state_dict({name: torch.tensor(values) for name, values in layers.items()})

    def comprehend(self, words, scenes):
        """One word a scene -> a sigmoid output for each of its objects."""
        embedded = self.embedding(words)[:, None].expand(-1, scenes.shape[1], -1)
        hidden = torch.sigmoid(self.comprehension_hidden(torch.cat([embedded, scenes], dim=2)))
        return torch.sigmoid(self.comprehension_output(hidden))[:, :, 0]

    def produce(self, objects):
        return self.production_output(torch.sigmoid(self.production_hidden(objects)))

    def forward(self, words, scenes):
        outputs = self.comprehend(words, scenes)
        attention = torch.softmax(outputs, dim=1)
        return outputs, self.produce((attention[:, :, None] * scenes).sum(dim=1))

    @torch.no_grad()
    def interest(self, scene, selection):
        """Equation 1, 2 or 3 for each object of one scene."""
        n = len(scene)
        words = self.produce(scene).argmax(dim=1)
        o = self.comprehend(words, scene.expand(n, -1, -1))
        o = o[[words.tolist().index(word) for word in words.tolist()]]  # equal words tie exactly
        t = torch.eye(n, device=o.device)
        if selection == "novelty":
            return (t - o).abs().sum(dim=1) / n
        if selection == "plasticity":
            return (o * (1 - o)).sum(dim=1) / n
        return ((t - o).abs() * o * (1 - o)).sum(dim=1) / n

    def choose(self, scenes, selection, random_choices, tie_draws=None):
        """Return the choices, and how many were ties. Without draws, the first wins those."""
        if selection == "random":
            return random_choices, 0
        chosen, ties = [], 0
        for position, scene in enumerate(scenes):
            interest = self.interest(scene, selection)
            best = (interest == interest.max()).nonzero()[:, 0]
            chosen.append(best[0 if tie_draws is None else int(tie_draws[position] * len(best))])
            ties += len(best) > 1
        return torch.stack(chosen), ties


def train_step(agent, optimiser, scenes, words, chosen):
    """Return the mean loss, and the scenes right in comprehension and in production."""
    heard = words[torch.arange(len(scenes)), chosen]
    outputs, logits = agent(heard, scenes)
    loss = nn.functional.cross_entropy(logits, heard)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return (
        loss.item(),
        int((outputs.argmax(1) == chosen).sum()),
        int((logits.argmax(1) == heard).sum()),
        int((outputs.max(1).values == outputs.min(1).values).sum()),
    )


@torch.no_grad()
def evaluate(agent, data, split):
    pairs, picks = [], []
    for start, end, own_split in zip(data.starts[:-1], data.starts[1:], data.splits, strict=True):
        if own_split != split:
            continue
        scene = torch.tensor(data.features[start:end]).float()
        for target, word in enumerate(torch.tensor(data.words[start:end])):
            outputs, logits = agent(word[None], scene[None])
            pairs.append(
                [
                    nn.functional.cross_entropy(logits[0], word),
                    outputs.argmax() == target,
                    logits.argmax() == word,
                    agent.produce(scene[target]).argmax() == word,
                ]
            )
        c, p, n = (
            agent.interest(scene, name).argmax() for name in ("curiosity", "plasticity", "novelty")
        )
        picks.append([c == p, c == n, p == n, c == p == n])
    names = ["loss", "comprehension", "production", "production_isolated"]
    names += [
        f"overlap_{name}"
        for name in ("curiosity_plasticity", "curiosity_novelty", "plasticity_novelty", "all")
    ]
    means = [
        mean for table in (pairs, picks) for mean in torch.tensor(table).double().mean(0).tolist()
    ]
    return dict(zip(names, means, strict=True))
