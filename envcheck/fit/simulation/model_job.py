"""The training script behind `envcheck fit --model`: a Hugging Face model from its configuration, under AdamW."""

from __future__ import annotations

import argparse
import importlib
import os
import shlex
import sys
from typing import Any, NoReturn

_WEIGHT_TYPES = {"bf16": "bfloat16"}
_AUTOCAST_TYPES = {"fp16-mixed": "float16", "bf16-mixed": "bfloat16"}
_USUAL_LENGTH = 2048


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--length", type=int)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--lora", type=int)
    options = parser.parse_args()
    train(build_model(options), options)


def give_up(reason: str) -> NoReturn:
    get_journal().give_up(reason)
    raise SystemExit


def get_journal() -> Any:
    return sys.modules["envcheck_simulation.journal"]


def require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        give_up(f"--model needs {error.name}, which this Python lacks; install it, or choose another with --python")


def load_configuration(name: str) -> Any:
    transformers = require("transformers")
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except OSError:
        if os.path.exists(name):
            raise
        command = shlex.join(["hf", "download", name, "config.json"])
        give_up(f"the configuration is missing, and fit downloads nothing; fetch it with: {command}")


def build_model(options: argparse.Namespace) -> Any:
    """Build the model on the simulated GPU from its configuration alone, ready to train. No weights are read."""
    torch = require("torch")
    transformers = require("transformers")
    configuration = load_configuration(options.model)
    configuration.use_cache = False
    if getattr(configuration, "quantization_config", None):
        give_up("the model is quantised, which cannot be simulated")
    names = [name for name in configuration.architectures or () if hasattr(transformers, name)]
    build = getattr(transformers, names[0])._from_config if names else transformers.AutoModelForCausalLM.from_config
    dtype = getattr(torch, _WEIGHT_TYPES.get(options.precision, "float32"))
    model = build(configuration, torch_dtype=dtype).to("cuda", dtype).train()
    if options.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if options.lora:
        peft = require("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(r=options.lora, target_modules="all-linear"))
    return model


def make_batch(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    """Make random inputs, with labels for the kind of head that the model has."""
    torch = require("torch")
    configuration = model.config
    kind = " ".join(configuration.architectures or ["ForCausalLM"])
    classes = torch.zeros(options.batch_size, dtype=torch.long, device="cuda")
    if model.main_input_name == "pixel_values" and "ForImageClassification" in kind:
        side = options.length or getattr(configuration, "image_size", 224)
        get_journal().add_remark(f"the job is AdamW on batches of {options.batch_size} images of {side} pixels a side")
        images = torch.empty(options.batch_size, configuration.num_channels, side, side, dtype=model.dtype)
        return {"pixel_values": images.cuda(), "labels": classes}
    if model.main_input_name != "input_ids":
        give_up(f"--model cannot make up the inputs of a {kind}; give fit a training script")
    length = options.length or min(getattr(configuration, "max_position_embeddings", _USUAL_LENGTH), _USUAL_LENGTH)
    get_journal().add_remark(f"the job is AdamW on batches of {options.batch_size} x {length} tokens")
    tokens = torch.full((options.batch_size, length), configuration.get_text_config().vocab_size // 2, device="cuda")
    if "ForSequenceClassification" in kind:
        return {"input_ids": tokens, "labels": classes}
    if "ForQuestionAnswering" in kind:
        return {"input_ids": tokens, "start_positions": classes, "end_positions": classes}
    has_head = "For" in kind or "Head" in kind
    return {"input_ids": tokens, "labels": tokens} if has_head else {"input_ids": tokens}


def train(model: Any, options: argparse.Namespace) -> NoReturn:
    """Take steps until the simulation ends the process."""
    torch = require("torch")
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    autocast_type = getattr(torch, _AUTOCAST_TYPES.get(options.precision, "float16"))
    while True:
        with torch.autocast("cuda", autocast_type, enabled=options.precision in _AUTOCAST_TYPES):
            loss = model(**make_batch(model, options))[0].mean()  # a model without a head gives its hidden states
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide installed ones
    main()
