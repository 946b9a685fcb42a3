import json
from pathlib import Path

import numpy as np
from judges import write_lines
from manual import made_up

write_lines(Path("new.jsonl"), [{"response": {"answer": "Yes"}, "embedding": [0.1, 4.2]}])

samples, results, generated, choices = [], [], [], []
for row, (y, p, group) in enumerate(made_up.scored(200).select("y", "p", "sex").rows()):
    gold, answer, about = ["no", "yes"][y], ["no", "yes"][p > 0.5], {"group": group}
    sample = {"id": row, "epoch": 1, "input": f"Message {row}", "target": gold}
    samples.append(sample | {"output": {"completion": answer}, "metadata": about})
    test = {"testIdx": row, "promptIdx": 0, "vars": {"text": f"Message {row}", "gold": gold}}
    results.append(test | {"response": {"output": answer}, "testCase": {"metadata": about}})
    doc = {"doc_id": row, "doc_hash": f"hash{row}", "filter": "none", "doc": about}
    generated.append(doc | {"target": gold, "filtered_resps": [answer]})
    likelihoods = [[str(each), "False"] for each in np.log([1 - p, p]) - 1]
    choices.append(doc | {"target": y, "filtered_resps": likelihoods})

Path("logs-json").mkdir()
Path("logs-json/moderation.json").write_text(json.dumps({"samples": samples}))
Path("results.json").write_text(json.dumps({"results": {"results": results}}))
write_lines(Path("samples_generate.jsonl"), generated)
write_lines(Path("samples_choice.jsonl"), choices)

rows = made_up.store("tuned-store")
Path("frozen-store").mkdir()
np.save("frozen-store/features.npy", np.random.default_rng(0).normal(size=(len(rows), 4)))
rows.write_parquet("frozen-store/rows.parquet")
