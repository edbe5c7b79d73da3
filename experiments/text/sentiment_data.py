"""Make the sentiment study's texts and model labels. Each step is kept in WORK and skipped when present.

python experiments/text/sentiment_data.py WORK
"""

import json
import random
import sys
from pathlib import Path

import torch

from pdmbrl.common.console import track
from pdmbrl.text.hub import load_pretrained

WRITER = "distilbert/distilgpt2"
LABELLER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SECOND_JUDGE = "google/flan-t5-small"
NEW_TOKENS = 16
SPLITS = {"train": (480, 12), "held_out": (120, 32)}  # prompts, continuations of each

SUBJECTS = [
    "movie",
    "film",
    "plot",
    "acting",
    "script",
    "ending",
    "soundtrack",
    "story",
    "cast",
    "sequel",
    "dialogue",
    "direction",
    "documentary",
    "comedy",
    "thriller",
    "drama",
    "show",
    "series",
    "episode",
    "performance",
    "musical",
    "remake",
    "cartoon",
    "western",
    "opening",
    "finale",
    "trailer",
    "screenplay",
    "editing",
    "photography",
    "romance",
    "mystery",
    "premiere",
    "novel",
    "play",
    "opera",
    "concert",
    "adaptation",
    "pilot",
    "trilogy",
]
OPENINGS = (
    "The {} was", "I thought the {} was", "This {} is", "Overall, the {} is", "Honestly, the {} felt",
    "My friends said the {} was", "After an hour the {} became", "Critics call the {}", "I found the {}",
    "To me the {} seemed", "In the end, this {} is", "Review: the {} is", "We all agreed that the {} was",
    "Last night's {} was", "What I remember of the {} is",
)  # fmt: skip


def prompts(split: str) -> list[str]:
    """Review openings. No subject is in both splits."""
    subjects = random.Random(0).sample(SUBJECTS, len(SUBJECTS))
    chosen = subjects[:32] if split == "train" else subjects[32:]
    return [opening.format(subject) for subject in chosen for opening in OPENINGS]


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path: Path, rows: list[dict]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
    partial.replace(path)


@torch.no_grad()
def continuations(model, tokenizer, openings: list[str], each: int, seed: int) -> list[dict]:
    """`each` top-50 samples of NEW_TOKENS tokens for every opening."""
    generator = torch.Generator().manual_seed(seed)
    repeated = [opening for opening in openings for _ in range(each)]
    rows = []
    for start in track(range(0, len(repeated), 192), "Writing"):
        chunk = repeated[start : start + 192]
        batch = tokenizer(chunk, padding=True, padding_side="left", return_tensors="pt")
        ids, mask, cache, written = batch["input_ids"], batch["attention_mask"], None, []
        # Not `generate`: it draws from the whole vocabulary at each step, which costs more than the model.
        for _ in range(NEW_TOKENS):
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            output = model(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                past_key_values=cache,
                logits_to_keep=1,
            )
            logits, best = output.logits[:, -1].float().topk(50)
            ids = best.gather(1, torch.multinomial(logits.softmax(1), 1, generator=generator))
            mask, cache = torch.cat([mask, torch.ones_like(ids)], 1), output.past_key_values
            written.append(ids)
        for opening, tokens in zip(chunk, torch.cat(written, 1), strict=True):
            text = tokenizer.decode(tokens).split(tokenizer.eos_token)[0]
            rows.append({"prompt": opening, "response": text})
    return rows


def batches(rows: list[dict], description: str):
    texts = [row["prompt"] + row["response"] for row in rows]
    return track([texts[start : start + 64] for start in range(0, len(texts), 64)], description)


@torch.no_grad()
def labeller_logits(rows: list[dict]) -> list[float]:
    """The sentiment classifier's log-odds that each text is positive."""
    model, tokenizer = load_pretrained("AutoModelForSequenceClassification", LABELLER, torch.bfloat16)
    logits = [
        model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.float()
        for texts in batches(rows, "Labelling")
    ]
    return (torch.cat(logits) @ torch.tensor([-1.0, 1.0])).tolist()


@torch.no_grad()
def second_judge_logits(rows: list[dict]) -> list[float]:
    """The same log-odds from an instruction-tuned model that labelled nothing."""
    model, tokenizer = load_pretrained("AutoModelForSeq2SeqLM", SECOND_JUDGE, torch.bfloat16)
    answers = [tokenizer(word)["input_ids"][0] for word in ("negative", "positive")]
    logits = []
    for texts in batches(rows, "Judging"):
        questions = [f"Review: {text}\nIs this review positive or negative?" for text in texts]
        start = torch.full((len(texts), 1), model.config.decoder_start_token_id)
        output = model(**tokenizer(questions, padding=True, return_tensors="pt"), decoder_input_ids=start)
        logits.append(output.logits[:, 0, answers].float())
    return (torch.cat(logits) @ torch.tensor([-1.0, 1.0])).tolist()


def prepare(work: Path) -> dict[str, list[dict]]:
    """Each split's rows: prompt, response, sentiment and, where held out, second_judge."""
    work.mkdir(parents=True, exist_ok=True)
    splits = {}
    for seed, (split, (_, each)) in enumerate(SPLITS.items()):
        path = work / f"{split}.jsonl"
        if not path.exists():
            writer = load_pretrained("AutoModelForCausalLM", WRITER, torch.bfloat16)
            write_lines(path, continuations(*writer, prompts(split), each, seed))
        rows = splits[split] = read_lines(path)
        judges = {"sentiment": labeller_logits, "second_judge": second_judge_logits}
        for key in judges if split == "held_out" else ["sentiment"]:
            if key not in rows[0]:
                for row, logit in zip(rows, judges[key](rows), strict=True):
                    row[key] = logit
                write_lines(path, rows)
    return splits


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
