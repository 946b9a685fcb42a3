from manual import made_up

made_up.scored().rename({"y": "toxic", "sex": "identity"}).write_csv("comments.csv")
made_up.scored(50, seed=1).write_csv("new.csv")
