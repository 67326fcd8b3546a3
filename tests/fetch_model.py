"""Downloads the real model that is fine-tuned. The tests themselves have no network."""

import huggingface_hub


def real_model(**options):
    files = ["*.json", "*.txt", "model.safetensors"]
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return huggingface_hub.snapshot_download(name, allow_patterns=files, **options)


if __name__ == "__main__":
    real_model()
