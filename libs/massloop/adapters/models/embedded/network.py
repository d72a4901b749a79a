"""A Transformers model that advances many sequences in one forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.memory import release_memory
from massloop.adapters.models.embedded.attention import (
    UNSUPPORTED,
    SlotAttention,
    Span,
    attention_forward,
)
from massloop.adapters.models.embedded.lora import Adapters
from massloop.adapters.models.embedded.packed import pack_linear_layers
from massloop.adapters.models.embedded.prefixes import Prefixes
from massloop.adapters.models.embedded.quantized import (
    calibration_tokens,
    quantize_linear_layers,
    tokens_for_the_price_of_one,
)
from massloop.adapters.models.embedded.request import Weights
from massloop.adapters.models.embedded.scoring import Continuation
from massloop.adapters.models.template import Tokenizer
from massloop.errors import FatalError

# The fewest tokens whose keys and values are kept. One sequence alone may need more.
CACHE_TOKENS = {"cpu": 5_120, "cuda": 32_768}
# A small model keeps as many as fit in this, up to the GPU's number.
CACHE_BYTES = 512 << 20
# New tokens in one pass. It bounds the memory of a pass, and how long a cancelled request runs on.
STEP_TOKENS = {"cpu": 384, "cuda": 4_096}
# Tokens whose logits one pass holds, when it scores them.
SCORED_TOKENS = 384
# From this size a model is quantised on a CPU unless told otherwise, and makes room for training.
LARGE_PARAMETERS = 1_000_000_000


class Network:
    def __init__(self, weights: Weights, tokenizer: Tokenizer, artifacts: ArtifactStore) -> None:
        on_gpu = torch.cuda.is_available() and weights.quantization != "int8"
        self._device = torch.device("cuda" if on_gpu else "cpu")
        AttentionInterface.register("massloop", attention_forward)
        try:
            self.is_large = _parameters(weights) >= LARGE_PARAMETERS
            wanted = {"auto": self.is_large and not on_gpu, "int8": True, "none": False}
            is_quantized = wanted[weights.quantization]
            dtype = torch.float32 if is_quantized else engine_dtype(self._device)
            model = AutoModelForCausalLM.from_pretrained(
                weights.name,
                revision=weights.revision,
                # As they are stored, the weights are only mapped into memory.
                dtype="auto" if is_quantized else dtype,
                attn_implementation="massloop",
            )
        except (OSError, ValueError, KeyError) as error:
            raise FatalError(
                f"cannot load the weights of {weights.name}: {str(error).splitlines()[0]} "
                "Check model.name, or start it with `massloop serve model` and set model.url."
            ) from error
        self._model = model.to(self._device).eval().requires_grad_(False)
        self.vocabulary: int = model.get_output_embeddings().out_features
        self.adapters = Adapters(model, artifacts, self._device, dtype)
        self.computed_tokens = 0
        self.cheap_tokens = tokens_for_the_price_of_one() if is_quantized else 1
        kept_as = torch.float16 if is_quantized else dtype
        self._attention = SlotAttention(self._device, dtype, kept_as)
        self._prefixes = Prefixes(1)
        if is_quantized:
            quantize_linear_layers(model)
            self.score([Continuation("", calibration_tokens(tokenizer), scored=1)])
        else:
            if not on_gpu:
                pack_linear_layers(model)
            self.advance([("", [0])])
        # A layer with a state of another kind would mix up the packed sequences, silently.
        if len(self._attention.layers) != model.config.get_text_config().num_hidden_layers:
            raise FatalError(UNSUPPORTED)
        if self.is_large:
            release_memory()
        fitting = min(CACHE_BYTES // self._attention.bytes_per_token, CACHE_TOKENS["cuda"])
        self._prefixes.capacity = max(CACHE_TOKENS[self._device.type], fitting)

    def advance(self, sequences: Sequence[tuple[str, list[int]]]) -> dict[int, Tensor]:
        """One pass over (adapter, tokens) pairs, the first of which are served first.

        Gives the next token's logits, by index, for those that it computed to their end.
        """
        with self._claiming(max(len(tokens) for _, tokens in sequences)):
            spans, ends = self._claim(sequences)
            logits = self._forward(spans, list(ends.values()))
        return dict(zip(ends, logits, strict=True))

    def score(self, continuations: Sequence[Continuation]) -> None:
        """One pass, which adds to each the log-probabilities of as many tokens as it reaches."""
        spans, computed = [], set[int]()
        wanted: list[tuple[Continuation, int]] = []
        with self._claiming(max(len(one.tokens) for one in continuations)):
            for one in continuations:
                room = STEP_TOKENS[self._device.type] - len(computed)
                if room <= 0 or len(wanted) == SCORED_TOKENS:
                    break
                first = one.scored - 1
                read = one.tokens[:-1][: first + SCORED_TOKENS - len(wanted)]
                slots, start = self._prefixes.claim(one.adapter, read, room)
                # Logits are not kept, so a token that is known is computed again.
                lacking = (at for at in range(first, start) if slots[at] not in computed)
                if (start := next(lacking, start)) < len(slots):
                    spans.append(Span(one.adapter, read, slots, start))
                    computed.update(slots[start:])
                wanted += [(one, slot) for slot in slots[first:]]
            rows = {slot: row for row, slot in enumerate(dict.fromkeys(s for _, s in wanted))}
            logits = self._forward(_in_order(spans), list(rows))
        totals = logits.logsumexp(-1)
        for one, slot in wanted:
            one.logprob += float(logits[rows[slot], one.tokens[one.scored]] - totals[rows[slot]])
            one.scored += 1

    @contextmanager
    def _claiming(self, longest: int) -> Iterator[None]:
        if longest > self._prefixes.capacity:
            self._prefixes.capacity = longest + 1_024
        try:
            yield
        except BaseException:
            self._prefixes = Prefixes(self._prefixes.capacity)  # Some slots were never written.
            raise
        self._prefixes.release()

    def _claim(
        self, sequences: Sequence[tuple[str, list[int]]]
    ) -> tuple[list[Span], dict[int, int]]:
        """What to compute, and the last slot of each sequence that will then be whole."""
        spans, ends = [], {}
        computed: set[int] = set()
        for index, (adapter, tokens) in enumerate(sequences):
            room = STEP_TOKENS[self._device.type] - len(computed)
            slots, start = self._prefixes.claim(adapter, tokens, room)
            if len(slots) == len(tokens):
                ends[index] = slots[-1]
                if slots[-1] not in computed:
                    start = min(start, len(slots) - 1)  # Logits are not kept.
            if start < len(slots):
                spans.append(Span(adapter, tokens, slots, start))
                computed.update(slots[start:])
        return _in_order(spans), ends

    @torch.inference_mode()
    def _forward(self, spans: list[Span], last_slots: list[int]) -> Tensor:
        places = [(span, at) for span in spans for at in range(span.start, len(span.slots))]
        rows = {span.slots[at]: row for row, (span, at) in enumerate(places)}
        self.computed_tokens += len(places)
        self._attention.plan(spans, self._prefixes.capacity)
        self.adapters.rows = {}
        row = 0
        for adapter, group in groupby(spans, key=lambda span: span.adapter):
            size = sum(span.size for span in group)
            if adapter:
                self.adapters.rows[adapter] = slice(row, row + size)
            row += size
        output = self._model(
            input_ids=self._tensor([span.tokens[at] for span, at in places])[None],
            position_ids=self._tensor([at for _, at in places])[None],
            logits_to_keep=self._tensor([rows[slot] for slot in last_slots]),
            use_cache=False,
            slots=self._attention,
        )
        logits: Tensor = output.logits[0].float().cpu()
        return logits

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)


def _parameters(weights: Weights) -> int:
    config = AutoConfig.from_pretrained(weights.name, revision=weights.revision)
    with torch.device("meta"):
        empty: Any = AutoModelForCausalLM.from_config(config)
    return int(empty.num_parameters())


def _in_order(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.adapter, span.size > 4, span.tokens))


def engine_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if _has_bfloat16(device) else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
