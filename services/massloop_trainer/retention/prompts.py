"""What the base model is asked for rehearsal. Model-written, and shared with no probe question.

An adapter depends on these, so a recorded run is rebuilt only while they stay as they are. To
change them, keep these for the settings that name them.
"""

import random

_THINGS = (
    "a volcano|a violin|a bicycle|a library|a rainbow|a compass|a battery|a desert|a glacier|"
    "a passport|a telescope|a bridge|a vaccine|a database|a poem|a magnet|a harbour|a contract|"
    "a comet|a triangle|a mortgage|an engine|an election|an atom|an orchestra|an island|a recipe|"
    "a virus|a password|a noun|a verb|a fraction|a budget|a lighthouse|a spreadsheet|a museum"
)
_TOPICS = (
    "gravity|chess|jazz|farming|inflation|friendship|sleep|recycling|the moon|the internet|"
    "ancient Greece|electricity|football|baking|climate|democracy|photography|evolution|coffee|"
    "the ocean|grammar|algebra|printing|insurance|nutrition|railways|painting|memory|trade|rain"
)
_AIMS = (
    "boil an egg|save money|learn to swim|fix a flat tyre|write a good email|grow tomatoes|"
    "reset my router|prepare for an interview|clean a window|cancel an order|make new friends|"
    "change my address|back up my phone|open a bank account|plan a holiday|stop a nosebleed|"
    "get a refund|read faster|tie a knot|train a puppy"
)
_PEOPLE = (
    "Marie Curie|Isaac Newton|Mozart|Cleopatra|Shakespeare|Nelson Mandela|Ada Lovelace|Picasso|"
    "Charles Darwin|Confucius|Galileo|Jane Austen|Napoleon|Gandhi|Beethoven|Aristotle"
)
_PLACES = (
    "the Sahara|the Amazon|Mount Everest|the Nile|the Alps|the Louvre|the Taj Mahal|Venice|"
    "the Grand Canyon|Machu Picchu|Stonehenge|the Danube|Hawaii|Siberia|the Colosseum|Bali"
)
_WORDS = (
    "brave|ancient|fragile|honest|curious|gentle|enormous|swift|humble|loyal|vivid|calm|eager|"
    "clumsy|modest|polite|harvest|journey|shelter|whisper|borrow|repair|wander|gather"
)
_SENTENCES = (
    "The train was late again.|I loved every minute of the film.|My parcel has not arrived yet.|"
    "She don't like apples.|We will meet at noon tomorrow.|The soup was cold and salty.|"
    "Thank you for your help.|He has lost his keys twice.|The shop closes early today.|"
    "Prices rose sharply last year.|My laptop will not start.|They moved house in the spring."
)
_PROGRAMS = (
    "reverses a string|adds two numbers|sorts a list|reads a file|counts words|finds a maximum|"
    "checks for a prime|removes duplicates|parses a date|prints a greeting"
)
_NUMBERS = "|".join(map(str, range(13, 60)))

_FORMS = (
    ("What is {}?", _THINGS),
    ("What is the purpose of {}?", _THINGS),
    ("Describe {} in one sentence.", _THINGS),
    ("Write a short poem about {}.", _TOPICS),
    ("Tell me a fact about {}.", _TOPICS),
    ("Why does {} matter?", _TOPICS),
    ("explain {} to a child", _TOPICS),
    ("How do I {}?", _AIMS),
    ("I need to {}. Can you help?", _AIMS),
    ("Who was {}?", _PEOPLE),
    ("When was {} born?", _PEOPLE),
    ("What is the nationality of {}?", _PEOPLE),
    ("Where is {}?", _PLACES),
    ("Is {} worth a visit?", _PLACES),
    ("What is the meaning of {}?", _WORDS),
    ("Give a synonym of {}.", _WORDS),
    ("Which word rhymes with {}?", _WORDS),
    ("Use the word {} in a sentence.", _WORDS),
    ("Translate into French: {}", _SENTENCES),
    ("{} Rewrite that more formally.", _SENTENCES),
    ("Is this positive or negative? {}", _SENTENCES),
    ("{}", _SENTENCES),
    ("Write a Python function that {}.", _PROGRAMS),
    ("What is half of {}?", _NUMBERS),
    ("Is {} an even number?", _NUMBERS),
    ("I had {} coins and spent ten. How many are left?", _NUMBERS),
)


def prompts(count: int, seed: int) -> list[str]:
    """Up to `count`, all different. The forms take turns, so that a few are varied too."""
    chance = random.Random(seed)
    ranked = [
        (turn, chance.random(), form.format(filler))
        for form, fillers in _FORMS
        for turn, filler in enumerate(sorted(fillers.split("|"), key=lambda _: chance.random()))
    ]
    return [prompt for *_, prompt in sorted(ranked)[:count]]
