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
# What Gemma 3's own template writes. It has no system role, and calls the assistant "model".
GEMMA_TEMPLATE = (
    "{{ bos_token }}{% set first = (messages[0].role == 'system') | int %}"
    "{% macro parts(content) %}{% if content is string %}{{ content | trim }}{% else %}"
    "{% for c in content %}{{ '<start_of_image>' if c.type == 'image' else c.text | trim }}"
    "{% endfor %}{% endif %}{% endmacro %}{% for m in messages[first:] %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}"
    "{% endif %}{{ '<start_of_turn>model\\n' if m.role == 'assistant' else '<start_of_turn>user\\n' }}"
    "{{ parts(messages[0].content) + '\\n\\n' if first and loop.first else '' }}"
    "{{ parts(m.content) }}{{ '<end_of_turn>\\n' }}{% endfor %}"
    "{{ '<start_of_turn>model\\n' if add_generation_prompt else '' }}"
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


def write_chats():
    """One file of many short chats. And two folders of eight, each answer another, to train on whole."""
    texts = [sentence() for _ in range(400)] + [" ".join([sentence()] * 40)] * 3
    turns = [{"user": text, "assistant": f"the {text.split()[1]}"} for text in texts]
    write_rows(
        "chats.jsonl",
        [{"messages": [{"role": r, "content": c} for r, c in turn.items()]} for turn in turns],
    )
    chats = []
    for number in range(8):
        roles = ("user", "assistant") * (1 + number % 2)
        texts = [" ".join(sentence() for _ in range(1 + number // 4)) for _ in roles]
        chats.append([{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)])
    with_images = []
    for number, chat in enumerate(chats[::2] + chats[1:2]):
        parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat]
        if number < 4:  # At this size no reader resizes it.
            pixels = numpy.random.default_rng(number).integers(256, size=(14, 14, 3), dtype="uint8")
            path = Path(f"image{number}.png").resolve()
            Image.fromarray(pixels).resize((448, 448), Image.NEAREST).save(path)
            parts[0]["content"].insert(0, {"type": "image", "image": str(path)})
        with_images.append(parts)
    for name in ("training", "validation"):
        write_rows(f"few/{name}.jsonl", [{"messages": chat} for chat in chats])
        write_rows(f"few_images/{name}.jsonl", [{"messages": chat} for chat in with_images[1:]])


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


def write_gemma_processor():
    """Its tokenizer adds a start token, and its end token is not the one that ends a turn."""
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}  # fmt: skip
    tokenizer = transformers.AutoTokenizer.from_pretrained("tokenizer", extra_special_tokens=marks)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.add_tokens(["<start_of_turn>", "<end_of_turn>"], special_tokens=True)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    tokenizer.chat_template = GEMMA_TEMPLATE
    images = transformers.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    transformers.Gemma3Processor(images, tokenizer, GEMMA_TEMPLATE, 4).save_pretrained(
        "gemma_processor"
    )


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
write_gemma_processor()
write_vision(tokenizer)
write_chats()
