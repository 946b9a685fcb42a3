from manual import made_up

toxic = made_up.scored(1500).rename({"y": "toxic", "p": "p_toxic", "sex": "identity"})
insult = made_up.scored(1500, seed=1).select(insult="y", p_insult="p")
toxic.hstack(insult).write_csv("comments.csv")
