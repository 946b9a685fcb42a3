from manual import made_up

made_up.store()
