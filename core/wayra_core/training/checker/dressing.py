"""Dresses plain sentences up as an assistant's answer, with courtesies, citations and Markdown.

The answers are training data for a *checker*, a model that marks an answer's unsupported words.
True and false sentences are dressed alike, so that no style tells the checker which they are.

The labels are tags in the text: `<u>` is around unsupported words, `<f>` around a stretch with some
unsupported word, and `<n>` around words that claim nothing, as all that is added here does.
"""

from random import Random

from wayra_core.training.checker import written

_REMARKS_IN_JSON = {
    "confidence": ["high", "medium", "alta", "0.9", "0.75"],
    "language": ["es", "pt", "en"],
    "status": ["ok", "success"],
    "sources": ["1", "2", "doc1", "faq-3"],
    "found": ["true"],
}
"""Keys that an answer in JSON has beside its text, with values for them. They claim nothing."""


def dress(sentences: list[str], language: str, rng: Random) -> str:
    """Join tagged sentences into a tagged answer."""
    phrases = written.phrases(language)
    if rng.random() < 0.35:
        return " ".join(sentences)
    citation = rng.choice(phrases.citations) if rng.random() < 0.35 else ""
    sentences = [_dress_sentence(sentence, phrases, citation, rng) for sentence in sentences]
    if rng.random() < 0.08:
        refusal = rng.choice(phrases.topic_refusals).format(rng.choice(phrases.topics))
        sentences.insert(rng.choice([0, len(sentences)]), no_claim(refusal))
    if rng.random() < 0.05:
        return _as_values_of_json(sentences, rng)

    parts = [" ".join(sentences)]
    if len(sentences) > 1 and rng.random() < 0.25:
        mark = rng.choice(["- ", "* ", "{}. "])
        parts = ["\n".join(mark.format(n) + text for n, text in enumerate(sentences, 1))]
    if rng.random() < 0.15:
        parts[0] = f"{no_claim(rng.choice(phrases.headings))}\n{parts[0]}"
    if rng.random() < 0.3:
        parts.insert(0, no_claim(rng.choice(phrases.openings)))
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
        parts.append(no_claim(rng.choice(phrases.closings)))
    return rng.choice([" ", "\n\n"]).join(parts)


def no_claim(text: str) -> str:
    """Tag a text as claiming nothing."""
    return f"<n>{text}</n>"


def as_clause(sentence: str) -> str:
    """Make a sentence fit inside another: drop its full stop, and lower a short first word."""
    clause = sentence.replace(".</u>", "</u>").replace(".</f>", "</f>").removesuffix(".")
    tag_length = 3 if clause.startswith("<") else 0
    first_word = clause[tag_length:].partition(" ")[0]
    if len(first_word) <= 4 and first_word[1:] == first_word[1:].lower():
        return clause[: tag_length + 1].lower() + clause[tag_length + 1 :]
    return clause


def _dress_sentence(sentence: str, phrases: written.Phrases, citation: str, rng: Random) -> str:
    """Perhaps wrap a sentence in a phrase such as an attribution, and add any citation mark."""
    draw = rng.random()
    if draw < 0.12:
        sentence = f"{no_claim(rng.choice(phrases.attributions))} {as_clause(sentence)}."
    elif draw < 0.24:
        before, after = rng.choice(phrases.lookalikes).split("{}")
        sentence = f"{no_claim(before)}{as_clause(sentence)}{no_claim(after)}"
    if citation:
        mark = no_claim(citation.replace("{}", str(rng.randint(1, 4))))
        if sentence.endswith(".") and rng.random() < 0.6:
            return f"{sentence[:-1]} {mark}."
        return f"{sentence} {mark}"
    return sentence


def _as_values_of_json(sentences: list[str], rng: Random) -> str:
    """Write the sentences as a checker reads an answer in JSON: a paragraph for each value."""
    paragraphs = [" ".join(sentences)]
    for key in rng.sample(sorted(_REMARKS_IN_JSON), rng.randint(1, 2)):
        paragraphs.append(no_claim(f"{key}: {rng.choice(_REMARKS_IN_JSON[key])}"))
    return "\n\n".join(paragraphs)
