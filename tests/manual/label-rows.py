from manual import made_up

import worstgroup as wg

sites = made_up.store(size=1800, label="y")["site"].to_numpy()
wg.label("store", "y", ask=sites.take, attribute="site", budget=80, out="labels")
