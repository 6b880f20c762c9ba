"""Small GGUF files, with a long tokenizer and some weights after the header."""

import struct

WEIGHTS = b"weights!" * 4096


def write_gguf(path, version=3, order="<", name="small", shard=None):
    """Eight blocks of 288 MiB, most of it experts; `shard` is 0 or 1, of two. Returns the header."""

    def pack(form, *values):
        return struct.pack(order + form.replace("N", "I" if version == 1 else "Q"), *values)

    def text(value):
        return pack("N", len(value)) + value.encode()

    tensors = {"token_embd": (1024, 1024)}
    for block in range(8):
        tensors |= {f"blk.{block}.attn_{part}": (1024, 8192) for part in "qkvo"}
        tensors |= {f"blk.{block}.ffn_{part}_exps": (1024, 128 * 1024) for part in ("up", "down")}
    sizes = {"block_count": 8, "embedding_length": 1024, "attention.head_count": 8, "context_length": 8192}
    keys = {f"llama.{key}": pack("II", 4, value) for key, value in sizes.items()}
    keys["general.architecture"] = pack("I", 8) + text("llama")
    keys["general.name"] = pack("I", 8) + text(name)
    keys["tokenizer.ggml.tokens"] = pack("IIN", 9, 8, 60_000) + text("a token of some length") * 60_000
    keys["tokenizer.ggml.scores"] = pack("IIN", 9, 6, 60_000) + pack("f", 0) * 60_000
    if shard is not None:
        split = {
            "no": pack("IH", 2, shard),
            "count": pack("IH", 2, 2),
            "tensors.count": pack("Ii", 5, len(tensors)),
        }
        keys = ({} if shard else keys) | {f"split.{key}": value for key, value in split.items()}
        tensors = dict(list(tensors.items())[shard::2])
    entries = [text(key) + value for key, value in keys.items()]
    entries += [text(f"{key}.weight") + pack("INNIQ", 2, *shape, 24, 0) for key, shape in tensors.items()]
    header = b"GGUF" + pack("INN", version, len(tensors), len(keys)) + b"".join(entries)
    path.write_bytes(header + WEIGHTS)
    return header
