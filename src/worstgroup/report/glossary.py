"""The terms that a page explains, if it uses them."""

import re

# Each has the pattern by which it is found, and its meaning.
TERMS = {
    "95% interval": ("95% interval|at 95%", "A range that holds the true value 95 times in 100."),
    "adapt and val": (
        r"\d adapt\b",
        "The two parts of the held-out rows. Some methods fit on the first and choose on the "
        "second, and auto cross-validates on both.",
    ),
    "Alarm": (
        "alarm",
        ("A change that is more than chance. It is active until the figure recovers."),
    ),
    "Alert": ("alert", "A prediction of the positive class."),
    "Attribute": ("attribute", "A column that defines groups, such as sex or site."),
    "AUPRC": ("AUPRC", "The area under the precision-recall curve, or average precision."),
    "AUROC": (
        "AUROC",
        "The probability that a positive row scores higher than a negative one. Guessing "
        "gives 0.5.",
    ),
    "Balanced accuracy": ("balanced accuracy", "The mean of the accuracies on each class."),
    "Base model": ("base model", "The original classifier, before any repair."),
    "Calibration error": (
        "calibration error",
        "The mean gap between predicted probabilities and how often they come true.",
    ),
    "Correction": ("correction", "The linear term that a repair adds to the base model's scores."),
    "Frontier": ("frontier", "The best trade-offs between the worst group and overall accuracy."),
    "Gate": ("gate:", "A check for an automated job, which passes only on evidence."),
    "Group": (
        "class [^,]{1,60}, [^=]{1,60} = ",
        "A name such as “class 1, sex = female” means the women whose true class is 1. Their "
        "accuracy is the share of them that the model predicts as class 1.",
    ),
    "Held-out rows": (
        "held-out",
        "Rows that the base model was not trained on, which are used to fit and choose a repair.",
    ),
    "Imputed group": ("imputed group", "A group whose missing attribute values were estimated."),
    "Knowledge": (
        "knowledge",
        "What a method may see of the attributes: none, some of them (partial), all of them on a "
        "few rows (few), or everything (complete).",
    ),
    "Logit shift": (
        "logit shift",
        ("A constant added to the model's log-odds, like a new threshold."),
    ),
    "Points": (r"\d points", "Percentage points: from 70% to 75% is 5 points."),
    "Precision": ("precision", "The share of positive predictions that are right."),
    "Selection rate": ("selection rate", "The share of rows that are predicted positive."),
    "Selection rows": ("selection rows", "The held-out rows on which a candidate was chosen."),
    "Sensitivity": ("sensitivity|recall", "The share of positive rows that are found, or recall."),
    "Slice": ("slice", "A part of one class, described by a rule or found as a cluster."),
    "Specificity": ("specificity", "The share of negative rows that are predicted negative."),
    "Strength": ("strength =", "The share of the fitted correction that is applied."),
    "Subject": ("subjects", "A person or case that has several rows."),
    "Suspected group": (
        "suspected",
        "A group that the method inferred from the model's errors. Nobody has confirmed it.",
    ),
    "Test rows": ("test rows", "Rows that played no part in fitting or choosing the model."),
    "Threshold shift": (
        "threshold shift",
        "The simplest repair: the base model with another decision threshold.",
    ),
    "Verdict": (
        "verdict",
        "Improved or worse if the 95% interval of the worst group's change excludes zero, and "
        "otherwise inconclusive.",
    ),
    "Worst group": ("worst.group", "The group on which the model does worst."),
}
_NOT_TEXT = re.compile(r"<(svg|style)\b.*?</\1>|<[^<>]*>", re.DOTALL)


def terms_in(page: str) -> list[tuple[str, str]]:
    text = " ".join(_NOT_TEXT.sub(" ", page).split())
    return [(term, words) for term, (form, words) in TERMS.items() if re.search(form, text, re.I)]
