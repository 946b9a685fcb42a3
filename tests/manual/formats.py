import synthetic

problem = synthetic.spurious(900)
features, labels, places, logits = problem.features, problem.labels, problem.place, problem.logits
weight, bias = problem.head
