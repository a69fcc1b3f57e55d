"""A seeded slice of the language's fuzzer, which needs no atheris."""

import random

from tests.fuzz.fuzz_language import check, mutate, sandbox, seeds, vocabulary


def test_mutated_files_give_a_program_or_a_located_error():
    inputs, generator = seeds(), random.Random(0)
    tokens = vocabulary(inputs)
    with sandbox() as folder:
        valid = [data for data in inputs if check(data, folder)]
        parents = generator.choices(inputs, k=500) + generator.choices(valid, k=1000)
        outcomes = [check(mutate(parent, tokens, generator), folder) for parent in parents]
    assert 100 < sum(outcomes) < len(outcomes) - 100
