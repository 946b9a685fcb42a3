import numpy as np
from manual import made_up, made_up_networks

import worstgroup as wg

rows = made_up.store(label="y")
made_up.add_pictures("store", made_up_networks.pictures())
made_up_networks.siglip()

# The same seed draws the same rows, so a rehearsal tells which rows the page's commands will draw.
truth = np.array(["land", "water"])[rows["site"]].tolist()
wg.label("store", "y", attribute="background", values=["land", "water"], out="rehearsal")
first = made_up.answers_for("rehearsal", truth)
first.write_json("worstgroup-answers.json")
first.head(30).write_csv("ana.csv")
first.head(20).write_csv("ben.csv")
wg.label("store", "y", answers=["worstgroup-answers.json"], out="rehearsal")
made_up.answers_for("rehearsal", truth).write_json("worstgroup-answers-2.json")
