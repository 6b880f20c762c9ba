"""planner fit, on headers that the tests write, and on the reference cases."""

import csv
import json
import os
import shlex
import struct

import h5py
import pytest
from conftest import BIN

MIB, GIB = 1 << 20, 1 << 30
NVML = BIN.parent / "tests" / "apps" / "nvml"


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def write(programs, architecture, keys, tensors, name="model.gguf"):
    """Keys hold whole numbers or lists of them, and tensors are of one byte a value."""
    entries = [text("general.architecture") + struct.pack("<I", 8) + text(architecture)]
    for key, value in keys.items():
        if isinstance(value, list):
            data = struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
        else:
            data = struct.pack("<II", 4, value)
        entries.append(text(f"{architecture}.{key}") + data)
    table = [
        text(f"{key}.weight") + struct.pack("<I2QIQ", 2, *shape, 24, 0) for key, shape in tensors.items()
    ]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(table), len(entries)) + b"".join(entries + table)
    (programs.folder / name).write_bytes(header)
    return name


def shape(blocks, embedding, heads, kv_heads, length=None, **attention):
    attention |= {"head_count": heads, "head_count_kv": kv_heads}
    if length:
        attention = {"key_length": length, "value_length": length} | attention
    keys = {f"attention.{key}": value for key, value in attention.items()}
    return {"block_count": blocks, "embedding_length": embedding} | keys


def small_model(programs, architecture="llama", name="model.gguf"):
    """Eight blocks of 32 MiB, each with 256 MiB of experts and 4 MiB of cache, and an output of 1 MiB."""
    tensors = {"token_embd": (1024, 1024)}
    for block in range(8):
        tensors |= {f"blk.{block}.attn_{part}": (1024, 8192) for part in "qkvo"}
        tensors |= {f"blk.{block}.ffn_{part}_exps": (1024, 128 * 1024) for part in ("up", "down")}
    return write(programs, architecture, shape(8, 1024, 8, 2) | {"context_length": 8192}, tensors, name)


def fit(programs, *words, **options):
    return programs.json("planner", "fit", *words, **options)


def flags(answer):
    return " ".join(answer["llama_cpp_args"])


def test_a_model_that_fits_one_gpu_leaves_the_others_alone(programs):
    answer = fit(programs, small_model(programs), "--gpu-memory", "2GiB,12GiB", "--overhead", "3G")
    assert (answer["split"], answer["kv_bytes"]) == ([0, 9], 32 * MIB)
    assert answer["gpus"][1]["weight_bytes"] == (8 * 288 + 1) * MIB
    assert answer["gpus"][1]["headroom_bytes"] == 9 * GIB - answer["vram_bytes"]
    assert answer["total_bytes"] == answer["vram_bytes"] + MIB == sum(answer["gpu_bytes"]) + MIB
    assert flags(answer) == "-ngl 9 -dev CUDA1 -c 4096 -np 1 -fa on"


def test_experts_move_to_the_host_unless_told_not_to(programs):
    words = small_model(programs), "--gpu-memory", "2G"
    moved, whole = fit(programs, *words), fit(programs, *words, "--no-cpu-moe")
    assert (moved["layers"], moved["n_cpu_moe"], moved["max_context"]) == (9, 5, None)
    assert moved["host"]["weight_bytes"] == (5 * 256 + 1) * MIB
    assert "--n-cpu-moe 5" in flags(moved)
    assert (whole["layers"], whole["n_cpu_moe"]) == (5, 0)


@pytest.mark.parametrize(("library", "copies"), [("cuda", 1), ("metal", 0)])
def test_a_quantised_cache_needs_room_for_one_block_of_it_in_f16(programs, library, copies):
    words = small_model(programs), "--gpu-memory", "80G", "--context", 2**20, "--library", library
    plain, quantised = (fit(programs, *words, "--cache-type", name) for name in ("f16", "q8_0"))
    assert quantised["graph_bytes"] - plain["graph_bytes"] == copies * plain["kv_bytes"] // 8


def test_the_text_has_each_gpu_and_a_command_to_paste(programs):
    name = small_model(programs, name="my model; 2.gguf")
    words = (
        "--gpu-memory 2G,2G --context 2k --parallel 2 --batch 256 --cache-type q8_0 --kv-unified --swa-full"
    )
    lines = programs.run("planner", "fit", name, *words.split(), "--output", "fit.csv").stdout.splitlines()
    assert "All 9 layers fit." in lines
    assert any(line.startswith("Everything fits on the GPUs up to a context of") for line in lines)
    options = "-ngl 9 -ts 4,5 -c 4096 -np 2 -fa on -ub 256 -ctk q8_0 -ctv q8_0 --kv-unified --swa-full"
    assert shlex.split(lines[-1]) == ["llama-server", "-m", name, *options.split()]
    rows = csv.DictReader((programs.folder / "fit.csv").read_text().splitlines())
    assert [(row["device"], row["layers"]) for row in rows] == [("GPU 0", "4"), ("GPU 1", "5"), ("host", "0")]


@pytest.mark.parametrize("runtime", ["llama.cpp", "ollama"])
def test_the_answer_is_no_only_where_there_are_gpus_and_nothing_fits(programs, runtime):
    words = small_model(programs), "--runtime", runtime
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    for answer in fit(programs, *words, "--gpu-memory", "100M", status=1), fit(programs, *words, env=hidden):
        assert (answer["layers"], answer["graph_bytes"], answer["vram_bytes"]) == (0, 0, 0)
        assert answer["total_bytes"] == (8 * 292 + 1) * MIB
    assert fit(programs, *words, "--gpu", "RTX4090", "--max-layers", 0)["layers"] == 0


def test_gpus_come_from_the_catalogue(programs):
    answer = fit(programs, small_model(programs), "--gpu", "RTX5090,NVIDIA GeForce RTX 3060")
    assert [gpu["free_bytes"] for gpu in answer["gpus"]] == [32 * GIB, 12 * GIB]


def test_gpus_come_from_one_host_of_a_profile(programs):
    name = small_model(programs)
    programs.run("gemmbench", "-m", 8, "-k", 8, "-n", 8)
    assert fit(programs, name, "--profiles", "run.h5")["gpus"] == []
    with h5py.File(programs.folder / "run.h5", "r+") as profile:
        ranks = next(iter(profile["runs"].values()))["ranks"]
        changed = {"host": [b"a", b"a", b"a", b"b"], "device_uuid": [b"1", b"1", b"2", b"3"]}
        changed |= {"device_kind": [b"gpu"] * 4, "memory_bytes": [GIB, GIB, 2 * GIB, 3 * GIB]}
        for column in list(ranks):
            values = changed.get(column, list(ranks[column]) * 4)
            del ranks[column]
            ranks[column] = values
    answer = fit(programs, name, "--profiles", "run.h5")
    assert [gpu["free_bytes"] for gpu in answer["gpus"]] == [GIB, 2 * GIB]


@pytest.mark.parametrize(
    ("variables", "free_gib", "warning"),
    [
        ({}, [1, 2, 3], ""),
        ({"CUDA_VISIBLE_DEVICES": "2,GPU-0a"}, [3, 1], ""),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0"}, [2], "up to '7'"),
        ({"NVML_START_STATUS": "9"}, [], ""),
        ({"NVML_START_STATUS": "18"}, [], "error 18"),
    ],
)
def test_gpus_come_from_nvml(programs, variables, free_gib, warning):
    environment = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    environment |= {"LD_LIBRARY_PATH": str(NVML), **variables}
    result = programs.run("planner", "fit", small_model(programs), "--json", env=environment)
    answer = json.loads(result.stdout)
    assert [gpu["free_bytes"] / GIB for gpu in answer["gpus"]] == free_gib
    assert answer["environment"] == (["CUDA_DEVICE_ORDER=PCI_BUS_ID"] if free_gib else [])
    assert warning in result.stderr


def test_a_projector_goes_to_the_first_gpu_in_use(programs):
    keys = {"vision.image_size": 224, "vision.patch_size": 14, "vision.embedding_length": 256}
    projector = write(programs, "clip", keys, {"v.blk.0.attn_q": (1024, 100 * 1024)}, "mmproj.gguf")
    words = small_model(programs), "--mmproj", projector, "--gpu-memory"
    answer = fit(programs, *words, "500M,8G")
    assert 100 * MIB < answer["gpus"][1]["projector_bytes"] < 110 * MIB
    assert answer["environment"] == ["MTMD_BACKEND_DEVICE=CUDA1"]
    assert fit(programs, *words, "500M,8G", "--runtime", "ollama")["gpus"][1]["projector_bytes"] == 100 * MIB
    assert "--no-mmproj-offload" in flags(fit(programs, *words, "500M", status=1))
    assert "--mmproj" in programs.refusal("planner", "fit", projector)


def test_an_unknown_architecture_gets_a_cautious_estimate(programs):
    keys = shape(6, 1024, 8, 2, sliding_window=256)
    known, unknown = (
        fit(programs, write(programs, name, keys, {"token_embd": (1024, 8)}), "--gpu", "T4")
        for name in ("gemma3", "gemma9")
    )
    assert (known["cautious"], known["kv_bytes"]) == (False, (4096 + 5 * 768) * 1024)
    assert (unknown["cautious"], unknown["kv_bytes"]) == (True, 6 * 4096 * 1024)
    assert unknown["graph_bytes"] > known["graph_bytes"]
    assert "cautious estimate" in programs.run("planner", "fit", "model.gguf", "--gpu", "T4").stdout


def mixer(inner, state, groups):
    return {"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": state, "ssm.group_count": groups}


def only(blocks, places, value):
    return [value if block in places else 0 for block in range(blocks)]


GEMMA4 = {"key_length_swa": 256, "value_length_swa": 256}
MLA = {"value_length": 512, "key_length_mla": 256}
NEMOTRON = "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-"
DECI = [block for block in range(32) if block % 5 != 3]

# What llama.cpp b9222 allocated for two sequences of 16,384 tokens, with flash attention and without.
CACHES = {
    "gemma2": (shape(42, 3584, 16, 8, 256, sliding_window=4096), 7222591488, 7222591488),
    "gemma3n": (shape(35, 2048, 8, 2, 256, sliding_window=512), 335544320, 335544320),
    "gemma4": (
        shape(
            42, 2560, 8, 2, 512, sliding_window=512, sliding_window_pattern=[1, 1, 1, 1, 1, 0] * 7, **GEMMA4
        )
        | {"attention.shared_kv_layers": 18},
        620756992,
        662700032,
    ),
    "llama4": (shape(48, 5120, 40, 8), 4177526784, 4177526784),
    "phi3": (shape(32, 3072, 32, 32, sliding_window=2047), 12884901888, 12884901888),
    "smallthinker": (shape(52, 2560, 28, 4, 128, sliding_window=4096), 1608515584, 1608515584),
    "exaone4": (shape(64, 5120, 40, 8, 128), 3959422976, 3959422976),
    "glm4moe": (shape(47, 4096, 96, 8, 128) | {"nextn_predict_layers": 1}, 6174015488, 6174015488),
    "deepseek2": (shape(47, 2048, 20, 1, 576, **MLA), 1774190592, 1774190592),
    "qwen35": (
        shape(65, 5120, 24, 4, 256) | mixer(6144, 128, 16) | {"nextn_predict_layers": 1},
        2461270016,
        2461270016,
    ),
    "mamba": (shape(64, 2560, 0, 0) | mixer(5120, 16, 0), 49807360, 49807360),
    "falcon-h1": (shape(44, 3072, 12, 2, 128) | mixer(3072, 256, 1), 1757003776, 1757003776),
    "nemotron_h": (
        shape(56, 4480, 40, [8 * (kind == "*") for kind in NEMOTRON], 128)
        | mixer(10240, 128, 8)
        | {"feed_forward_length": [15680 * (kind == "-") for kind in NEMOTRON]},
        827949056,
        827949056,
    ),
    "lfm2": (
        shape(16, 2048, 32, only(16, [2, 5, 8, 10, 12, 14], 8)) | {"shortconv.l_cache": 3},
        402980864,
        402980864,
    ),
    "rwkv6": (shape(32, 4096, 0, 0) | {"wkv.head_size": 64}, 69206016, 69206016),
    "kimi-linear": (
        shape(27, 2304, 32, only(27, [*range(3, 27, 4), 26], 1), 576, **MLA)
        | {"ssm.conv_kernel": 4, "kda.head_dim": 128},
        354025472,
        354025472,
    ),
    "deci": (shape(32, 8192, only(32, DECI, 64), only(32, DECI, 8)), 3489660928, 3892314112),
    "nomic-bert": (shape(12, 768, 12, 12), 0, 0),
}


@pytest.mark.parametrize("architecture", CACHES)
def test_each_kind_of_cache_is_llama_cpps(programs, architecture):
    keys, *cache_bytes = CACHES[architecture]
    words = write(programs, architecture, keys, {"token_embd": (8, 8)}), "--gpu", "H200", "--parallel", 2
    answers = [fit(programs, *words, "--context", 16384, "--flash-attn", flash) for flash in ("on", "off")]
    assert [answer["kv_bytes"] for answer in answers] == cache_bytes


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--gpu-memory 24,12", "with their units"),
        ("--gpu-memory ,", "at least one value"),
        ("--gpu RTX4091", "did you mean RTX4090"),
        ("--gpu T4 --gpu-memory 1G", "keep one"),
        ("--gpu " + ",".join(["T4"] * 17), "17 GPUs"),
        ("--context 0", "number of tokens"),
        ("--context 1G --parallel 4", "2^31"),
        ("--margin much", "--margin takes a size"),
        ("--cache-type q8_0 --flash-attn off", "needs flash attention"),
        ("--mmproj absent.gguf", "absent.gguf"),
        ("--output model.gguf", "would be replaced"),
        ("model.gguf", "give one model"),
    ],
)
def test_a_bad_request_gets_one_message(programs, words, reason):
    assert reason in programs.refusal("planner", "fit", small_model(programs), *words.split())


def test_a_bad_file_gets_one_message(programs):
    path = programs.folder / small_model(programs)
    path.write_bytes(path.read_bytes()[:500])
    assert "model.gguf is truncated" in programs.refusal("planner", "fit", path)
    assert "is a folder" in programs.refusal("planner", "fit", ".")
    assert "name a GGUF file" in programs.refusal("planner", "fit")


@pytest.fixture
def cases(reference_data):
    """Each reference case, with the words that ask for it."""
    folder = reference_data / "gguf"
    found = json.loads((folder / "expected.json").read_text())["cases"]
    for case in found:
        words = [folder / case["file"], "--flash-attn", "on" if case["flash_attention"] else "off"]
        for key in "library", "context", "parallel", "batch", "cache_type", "max_layers":
            words += [f"--{key}", case[key]]
        for free_bytes in case["gpu_free_bytes"]:
            words += ["--gpu-memory", free_bytes]
        case["words"] = [*words, "--overhead", case["overhead_bytes"]]
    return found


def test_ollamas_results_are_matched_to_the_byte(programs, cases):
    assert len(cases) == 32
    for case in cases:
        status = int(case["ollama"]["layers"] == 0 and len(case["gpu_free_bytes"]) > 0)
        answer = fit(programs, *case["words"], "--runtime", "ollama", status=status)
        assert {key: answer[key] for key in case["ollama"]} == case["ollama"], case["id"]


def test_whole_layers_are_within_one_of_the_most_that_llama_cpp_holds(programs, cases):
    measured = [case for case in cases if "most_layers" in case.get("llamacpp", {})]
    assert len(measured) == 17
    for case in measured:
        most = case["llamacpp"]["most_layers"]["layers"]
        answer = fit(programs, *case["words"], "--no-cpu-moe", status=int(most == 0))
        assert most - 1 <= answer["layers"] <= most, case["id"]


@pytest.mark.parametrize("runtime", ["llama.cpp", "ollama"])
def test_every_variant_gives_the_main_files_answer(programs, reference_data, runtime):
    words = "--gpu-memory", "3G,2G", "--runtime", runtime
    main = fit(programs, reference_data / "gguf/llama3-8b-q4_k_m.gguf", *words)
    assert [fit(programs, path, *words) for path in (reference_data / "gguf/variants").iterdir()] == [
        main
    ] * 7
