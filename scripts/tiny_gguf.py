"""Write SmolLM2-135M-Instruct as a GGUF file, so that llama-server can stand in as a real host.

pip install gguf huggingface_hub numpy
python tiny_gguf.py OUT.gguf
llama-server -m OUT.gguf --jinja --alias tiny --host 127.0.0.1 --port 8099
"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name: str) -> bytes:
    return Path(hf_hub_download(REPO, name)).read_bytes()


def weights():
    """Yield (name, float32 array) from the bfloat16 safetensors file."""
    blob = download("model.safetensors")
    (size,) = struct.unpack("<Q", blob[:8])
    for name, entry in json.loads(blob[8 : 8 + size]).items():
        if name != "__metadata__":
            start, end = (8 + size + at for at in entry["data_offsets"])
            bits = np.frombuffer(blob[start:end], np.uint16).astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])


def main(out: str) -> None:
    config = json.loads(download("config.json"))
    tokenizer = json.loads(download("tokenizer.json"))
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}

    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([3 if token in special else 1 for token in vocabulary])
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in weights():
        if "q_proj" in name or "k_proj" in name:  # GGUF interleaves the two rotary halves
            count = heads if "q_proj" in name else kv_heads
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        array = array.astype(np.float16 if array.ndim == 2 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
