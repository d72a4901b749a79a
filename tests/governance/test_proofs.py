import pytest

from massloop.governance.merkle import leaf_hash
from massloop.governance.proofs import inclusion_proof, root_of, verify_inclusion

# Certificate Transparency's reference tree. Hashes are given by their first eight bytes.
REFERENCE = [
    leaf_hash(bytes.fromhex(entry))
    for entry in ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]
] + [leaf_hash(bytes(range(0x60, 0x70)))]
LEAVES = [leaf_hash(bytes([number])) for number in range(19)]
OTHER = leaf_hash(b"other")


def short(hashes):
    return " ".join(value[:8].hex() for value in hashes)


def spoiled(proof):
    yield [*proof, OTHER]
    for at in range(len(proof)):
        yield [*proof[:at], OTHER, *proof[at + 1 :]]
        yield proof[:at] + proof[at + 1 :]


def test_roots_match_the_reference():
    assert short(root_of(REFERENCE[:size]) for size in range(9)) == (
        "e3b0c44298fc1c14 6e340b9cffb37a98 fac54203e7cc696c aeb6bcfe274b70a1 d37ee418976dd957 "
        "4e3bbb1f7b478dcf 76e67dadbcdf1e10 ddb89be403809e32 5dc9da79a70659a9"
    )


@pytest.mark.parametrize(
    ("index", "size", "proof"),
    [
        (0, 1, ""),
        (0, 8, "96a296d224f285c6 5f083f0a1a33ca07 6b47aaf29ee3c2af"),
        (5, 8, "bc1a0643b12e4d2d ca854ea128ed050b d37ee418976dd957"),
        (2, 3, "fac54203e7cc696c"),
        (1, 5, "6e340b9cffb37a98 5f083f0a1a33ca07 bc1a0643b12e4d2d"),
    ],
)
def test_inclusion_proofs_match_the_reference(index, size, proof):
    assert short(inclusion_proof(REFERENCE[:size], index)) == proof


def test_in_every_small_tree_an_inclusion_proof_holds_for_its_own_leaf_only():
    for size in range(1, len(LEAVES) + 1):
        root = root_of(LEAVES[:size])
        for index, leaf in enumerate(LEAVES[:size]):
            proof = inclusion_proof(LEAVES[:size], index)
            places = range(-1, size + 1)
            assert [i for i in places if verify_inclusion(leaf, i, size, proof, root)] == [index]
            assert not verify_inclusion(OTHER, index, size, proof, root)
            assert not verify_inclusion(leaf, index, size, proof, OTHER)
            assert not any(verify_inclusion(leaf, index, size, p, root) for p in spoiled(proof))


def test_there_is_no_proof_of_what_lies_outside_the_tree():
    with pytest.raises(ValueError, match="no leaf 8"):
        inclusion_proof(REFERENCE, 8)
