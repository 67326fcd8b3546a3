"""Writes a tokenizer, corpora, SFT files, a tiny Hugging Face Llama and images, in this folder."""

import json
import random
from pathlib import Path

import numpy
import tokenizers
import torch
import transformers
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from PIL import Image

NOUNS = ["cat", "dog", "bird", "horse", "mouse", "fish", "goat", "sheep", "fox", "wolf"]
VERBS = ["sees", "chases", "likes", "finds", "follows", "hears"]
VISION_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for c in m.content %}{% if c.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ c.text }}{% endif %}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
rng = random.Random(0)


def sentence():
    return f"the {rng.choice(NOUNS)} {rng.choice(VERBS)} the {rng.choice(NOUNS)} ."


def write_rows(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_tokenizer(documents):
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        documents, vocab_size=512, special_tokens=["<s>", "</s>"], show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.save_pretrained("tokenizer")
    return tokenizer


def write_corpus(name, documents, tokenizer):
    builder = IndexedDatasetBuilder(f"{name}.bin", dtype=numpy.uint16)
    for text in documents:
        ids = [*tokenizer.encode(text), tokenizer.eos_token_id]
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{name}.idx")


def write_llama(name, vocab_size, tokenizer):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=vocab_size, hidden_size=64, intermediate_size=128, num_hidden_layers=4,
        num_attention_heads=4, num_key_value_heads=2, rope_theta=500000.0, rms_norm_eps=1e-5,
        max_position_embeddings=8192, initializer_range=0.05,
    )  # fmt: skip
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(name)
    tokenizer.save_pretrained(name)


def write_chat_models(tokenizer):
    """As people bring them: folders with a chat template, and one JSON Lines file of chats."""
    size = {
        "vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.05,
    }  # fmt: skip
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 2, 2]}
    tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2}
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, tokenizer.convert_tokens_to_ids(VISION_TOKENS), strict=True)
    configs = {
        "qwen3": transformers.Qwen3Config(**size, tie_word_embeddings=True),
        "qwen3_moe": transformers.Qwen3MoeConfig(**size, **experts, norm_topk_prob=True),
        "llama_chat": transformers.LlamaConfig(**size),
        "qwen3_vl": transformers.Qwen3VLConfig(
            text_config=size | {"rope_parameters": rope | {"mrope_interleaved": True}},
            vision_config=tower | {"out_hidden_size": 64, "deepstack_visual_indexes": [0]},
            **{f"{name}_token_id": number for name, number in ids},
        ),
    }
    for name, config in configs.items():
        torch.manual_seed(0)
        sees = name == "qwen3_vl"
        kind = (
            transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        )
        kind.from_config(config).bfloat16().save_pretrained(name)
        reader = transformers.AutoProcessor.from_pretrained("processor") if sees else tokenizer
        reader.save_pretrained(name)
    texts = [sentence() for _ in range(400)] + [" ".join([sentence()] * 40)] * 3
    turns = [{"user": text, "assistant": f"the {text.split()[1]}"} for text in texts]
    write_rows(
        "chats.jsonl",
        [{"messages": [{"role": r, "content": c} for r, c in turn.items()]} for turn in turns],
    )


def write_vision(tokenizer):
    """A Qwen-VL processor, and conversations about plain colours."""
    special = [*VISION_TOKENS, "<|im_start|>", "<|im_end|>", "<|endoftext|>"]
    tokenizer.add_special_tokens(
        {
            "additional_special_tokens": special,
            "pad_token": "<|endoftext|>",
            "eos_token": "<|im_end|>",
        }
    )
    tokenizer.chat_template = CHAT_TEMPLATE
    images, videos = (
        transformers.Qwen2VLImageProcessor(patch_size=16),
        transformers.Qwen3VLVideoProcessor(),
    )
    transformers.Qwen3VLProcessor(
        images, tokenizer, videos, chat_template=CHAT_TEMPLATE
    ).save_pretrained("processor")
    Path("vision_tokens.json").write_text(
        json.dumps(tokenizer.convert_tokens_to_ids(VISION_TOKENS))
    )
    rows = []
    for colour, noun in [("red", "fox"), ("blue", "fish")]:
        Image.new("RGB", (64, 64), colour).save(path := Path(f"{colour}.png").resolve())
        question = [{"type": "image", "image": str(path)}, {"type": "text", "text": "the"}]
        answer = [{"type": "text", "text": f"the {noun} ."}]
        rows.append(
            {
                "conversation": [
                    {"role": "user", "content": question},
                    {"role": "assistant", "content": answer},
                ]
            }
        )
    write_rows("vision.jsonl", rows * 50)


documents = [" ".join(sentence() for _ in range(rng.randint(3, 20))) for _ in range(3000)]
tokenizer = write_tokenizer(documents)
for name, count in {"corpus": 3000, "docs2500": 2500, "docs300": 300}.items():
    write_corpus(name, documents[:count], tokenizer)
for name, count in {"training": 2000, "validation": 400}.items():
    texts = [sentence() for _ in range(count)]
    write_rows(
        f"sft/{name}.jsonl", [{"input": text, "output": f"the {text.split()[1]}"} for text in texts]
    )
write_llama("llama", 512, tokenizer)
write_llama("llama_odd_vocabulary", 513, tokenizer)
write_vision(tokenizer)
write_chat_models(tokenizer)
