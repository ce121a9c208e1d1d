import argparse

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

parser = argparse.ArgumentParser()
for name, kind in {"--lr": float, "--epochs": int, "--seed": int}.items():
    parser.add_argument(name, type=kind)
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()
set_seed(args.seed)
rows = [{"input_ids": ids, "labels": int(ids[0] % 2)} for ids in torch.randint(20, (200, 6))]
config = BertConfig(
    vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
)
trainer = Trainer(
    BertForSequenceClassification(config),
    TrainingArguments(
        "out",
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        seed=args.seed,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        logging_steps=10,
    ),
    train_dataset=rows[:160],
    eval_dataset=rows[160:],
)
trainer.train(resume_from_checkpoint=args.resume)
