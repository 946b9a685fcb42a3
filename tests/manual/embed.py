from pathlib import Path

import polars as pl
import tiny_networks as tiny
from manual import made_up, made_up_networks

made_up_networks.resnet()
made_up_networks.siglip()
made_up_networks.waterbirds()
made_up_networks.bert("my-model")
made_up_networks.pairs().write_csv("pairs.csv")
pl.DataFrame({"text": made_up.texts(40), "stars": ["high", "low"] * 20}).write_csv("reviews.csv")

sizes = {"d_ff": 8, "d_kv": 4, "decoder_start_token_id": 1, "num_decoder_layers": 1}
folder = Path("google/flan-t5-small")
tiny.built("T5ForConditionalGeneration", **tiny.TOKENS, **sizes).save_pretrained(folder)
vocabulary = {word: i for i, word in enumerate([*tiny.WORDS[:-2], "good", "bad"])}
inputs = ["input_ids", "attention_mask"]
tiny.transformers.BertTokenizer(vocabulary, model_input_names=inputs).save_pretrained(folder)
