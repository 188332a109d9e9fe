"""Tiny random checkpoints of every supported architecture, and what transformers says of them."""

import functools
import math

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WINDOW = 64
LANGUAGE_MODELS = ("llama", "qwen2", "gpt2", "qwen3", "mistral", "gemma3_text")
CLASSIFIERS = (
    *("bert", "roberta", "xlm-roberta", "deberta-v2", "deberta-v3"),
    *("distilbert", "modernbert", "bart"),
)
CORPUS = (
    "The river runs past the old mill, and the children play on its banks every summer.",
    "A woman is reading a book in the park while a dog sleeps at her feet.",
    "El río pasa junto al molino viejo, y los niños juegan en la orilla cada verano.",
    "¿Dónde está la estación? Mañana saldremos temprano hacia la montaña.",
    "O rio passa pelo moinho velho, e as crianças brincam na margem todo verão.",
    "Não há razão para pressa: o avô chegará às três, com pão e maçãs em 2024.",
)
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_LABELS = {
    "bert": ["entailment", "neutral", "contradiction"],
    "roberta": ["contradiction", "entailment", "neutral"],
    "xlm-roberta": ["not_entailment", "entailment"],
    "deberta-v2": ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"],
    "deberta-v3": ["neutral", "contradiction", "entailment"],
}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}
_OWN = {
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 11},
    "gemma3_text": {"head_dim": 20, "query_pre_attn_scalar": 9, "sliding_window": 7} | _ALTERNATING,
    "distilbert": {"hidden_dim": 72},
    "modernbert": {"local_attention": 10, "classifier_pooling": "mean"},
    "bart": {
        "decoder_layers": 2,
        "decoder_attention_heads": 3,
        "encoder_ffn_dim": 72,
        "decoder_ffn_dim": 56,
    },
}


def tokenizer(kind):
    if kind in ("xlm-roberta", "deberta-v2", "deberta-v3"):
        words = sorted({word for text in CORPUS for word in text.split()})
        letters = sorted({*"".join(CORPUS), *"<>/▁Ww"} - {" "})
        pieces = [(name, 0.0) for name in _SPECIAL] + [(f"▁{word}", -5.0) for word in words]
        made = Tokenizer(models.Unigram(pieces + [(letter, -8.0) for letter in letters], unk_id=3))
        made.normalizer, made.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
        made.add_special_tokens(_SPECIAL)
    else:
        made = Tokenizer(models.BPE())
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=500,
            special_tokens=_SPECIAL,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        made.train_from_iterator(CORPUS, trainer)
    if "roberta" in kind or kind == "bart":
        made.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
    elif kind in CLASSIFIERS or kind == "llama":
        single = "<s> $A" if kind == "llama" else "<s> $A </s>"
        made.post_processor = processors.TemplateProcessing(
            single, f"{single} $B:1 </s>:1", [("<s>", 0), ("</s>", 2)]
        )
    return made


def checkpoint(kind, folder, seed=0, auto=None, **changes):
    """Save a model in `folder`. Every weight is random, gains and biases too."""
    words = tokenizer(kind)
    settings = {
        "vocab_size": words.get_vocab_size() + 3,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": WINDOW + 2 * ("roberta" in kind),
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
    }
    if kind != "gpt2":
        settings["intermediate_size"] = 72
    if kind in LANGUAGE_MODELS and kind != "gpt2":
        settings |= {"num_key_value_heads": 2, "tie_word_embeddings": kind != "qwen2"}
    if kind in CLASSIFIERS:
        settings |= {
            "id2label": dict(enumerate(_LABELS.get(kind, _LABELS["roberta"]))),
            "type_vocab_size": 1 + (kind == "bert"),
        }
    if kind.startswith("deberta"):
        settings |= {
            "relative_attention": True,
            "position_buckets": 16,
            "pos_att_type": ["p2c", "c2p"],
            "share_att_key": True,
            "norm_rel_ebd": "layer_norm",
            "position_biased_input": False,
            "type_vocab_size": 0,
            "pooler_hidden_size": 48,
            "conv_kernel_size": 3 * (kind == "deberta-v2"),
        }
    settings |= _OWN.get(kind, {}) | changes
    config = transformers.AutoConfig.for_model(kind.replace("-v3", "-v2"), **settings)
    torch.manual_seed(seed)
    model = (auto or _auto(kind in LANGUAGE_MODELS)).from_config(config)
    for name, parameter in model.named_parameters():
        gain = parameter.ndim == 1 and name.endswith("weight") and kind != "gemma3_text"
        parameter.data = torch.randn_like(parameter) * 0.15 + gain
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    named = {"eos_token": "</s>", "pad_token": "<pad>"} | (
        {} if kind == "qwen2" else {"bos_token": "<s>"}
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **named,
    ).save_pretrained(folder)
    return folder


def overflowing(folder):
    """A BERT whose weights are finite, and whose arithmetic is not on a text with a tilde."""
    file = checkpoint("bert", folder) / "model.safetensors"
    weights = {name: each.clone() for name, each in load_file(file).items()}
    tilde = tokenizer("bert").token_to_id("~")
    weights["bert.embeddings.word_embeddings.weight"][tilde] = torch.tensor([3e38, -3e38] * 24)
    weights["bert.embeddings.word_embeddings.weight"][tilde, :8] = 3e38
    save_file(weights, file)
    return folder


_TWO = {"id2label": {0: "LABEL_0", 1: "LABEL_1"}}
MARKERS = ("modernbert", "bert", "deberta-v3")
VARIANTS = {
    **{
        f"{kind}-marker": functools.partial(
            checkpoint,
            kind,
            auto=transformers.AutoModelForTokenClassification,
            max_position_embeddings=512,
            **_TWO,
        )
        for kind in MARKERS
    },
    "MiniCheck": functools.partial(checkpoint, "roberta", **_TWO),
    "judge": functools.partial(checkpoint, "deberta-v3", max_position_embeddings=512, **_TWO),
    "reranker": functools.partial(checkpoint, "bert", id2label={0: "LABEL_0"}),
    "tagger": functools.partial(
        checkpoint,
        "modernbert",
        id2label={n: f"tag {n}" for n in range(300)},
        problem_type="multi_label_classification",
    ),
    "overflowing": overflowing,
}


def estimator(folder, dtype="float32", rank=1):
    """An ONNX model with WayraPPL's tensors. Returns its folder, and its function of token ids."""
    from onnx import TensorProto, helper, numpy_helper, save

    folder.mkdir(parents=True, exist_ok=True)
    words = tokenizer("bert")
    words.save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(0).uniform(1, 5, words.get_vocab_size()).astype(np.float32)
    result = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["values"]),
        helper.make_node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["values", "mask"], ["seen"]),
        helper.make_node("ReduceSum", ["seen", "axis"], ["total"], keepdims=rank - 1),
        helper.make_node("ReduceSum", ["mask", "axis"], ["count"], keepdims=rank - 1),
        helper.make_node("Div", ["total", "count"], ["mean"]),
        helper.make_node("Exp", ["mean"], ["wide"]),
        helper.make_node("Cast", ["wide"], ["ppl"], to=result),
    ]
    graph = helper.make_graph(
        nodes,
        "estimator",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in ("input_ids", "attention_mask")
        ],
        [
            helper.make_tensor_value_info(name, kind, ["batch", 1][:rank])
            for name, kind in (("ppl", result), ("mean", TensorProto.FLOAT))
        ],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(np.array([1]), "axis")],
    )
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
        folder / "estimator.onnx",
    )
    return folder, lambda ids: math.exp(table[ids].mean())


def _auto(causal):
    return (
        transformers.AutoModelForCausalLM
        if causal
        else transformers.AutoModelForSequenceClassification
    )


@functools.cache
class Reference:
    """The definitions, one text at a time, with none of Wayra's code."""

    def __init__(self, folder):
        (architecture,) = transformers.AutoConfig.from_pretrained(folder).architectures
        causal = not architecture.endswith("Classification")
        self.model = (
            _auto(causal).from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)
        )
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True
        self.prefix = 2 if self.model.config.model_type == "qwen2" else 0
        self.adds_bos = self.tokenizer.encode("a").ids[0] == self.prefix

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def log_probabilities(self, ids, window=WINDOW, stride=None):
        ids, found = [self.prefix, *ids], []
        while len(found) + 1 < len(ids):
            end = min(len(found) + 1 + (stride if found and stride else window), len(ids))
            found += self.predict_window(ids[:end], window)[len(found) + 1 - end :]
        return found

    def predict_window(self, ids, window=WINDOW):
        """Predict as many of the last tokens as one window does."""
        last = ids[-window - 1 :]
        if self.adds_bos and len(last) < len(ids):
            last[0] = self.prefix
        return self.predict(last)

    def predict(self, ids):
        logits = self.model(torch.tensor([ids[:-1]])).logits[0].double()
        return logits.log_softmax(dim=1)[range(len(ids) - 1), ids[1:]].tolist()

    def perplexity(self, text, **options):
        found = self.log_probabilities(self.ids(text), **options)
        return math.exp(-sum(found) / len(found)) if found else math.nan

    def logits(self, text, second=None, most=None, direction="right"):
        self.tokenizer.enable_truncation(most or 10**9, direction=direction)
        encoding = self.tokenizer.encode(text, second)
        self.tokenizer.no_truncation()
        typed = getattr(self.model.config, "type_vocab_size", 0) > 1
        types = {"token_type_ids": torch.tensor([encoding.type_ids])} if typed else {}
        return self.model(torch.tensor([encoding.ids]), **types).logits[0]

    def nli(self, premise, hypothesis):
        config, found = self.model.config, self.logits(premise, hypothesis).softmax(dim=0).tolist()
        named = {
            config.id2label[i].lower().replace("not_entailment", "neutral"): p
            for i, p in enumerate(found)
        }
        return [named.get(label, 0.0) for label in ("entailment", "neutral", "contradiction")]


@torch.no_grad()
def support(folder, prompt, answer):
    """By a token marker: of each of the answer's tokens, and their spans."""
    pair = transformers.AutoTokenizer.from_pretrained(folder)(
        prompt, answer, return_offsets_mapping=True, return_tensors="pt"
    )
    spans, own = pair.pop("offset_mapping")[0], np.array(pair.sequence_ids()) == 1
    logits = transformers.AutoModelForTokenClassification.from_pretrained(folder)(**pair).logits
    return logits[0].softmax(dim=1)[own, 0].numpy(), spans[own].numpy()
